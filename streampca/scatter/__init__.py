"""Models whose state is a scatter matrix, and which can therefore be merged."""

"""Learn subspaces from data as it arrives."""

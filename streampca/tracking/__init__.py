"""Models whose state is a set of weight vectors, updated at O(dk) a sample."""

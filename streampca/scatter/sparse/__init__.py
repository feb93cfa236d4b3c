"""PCA of wide sparse rows, at a cost that follows their non-zero cells."""

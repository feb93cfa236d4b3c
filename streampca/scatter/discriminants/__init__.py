"""Models that learn from class labels: `LDA`, `DCA` and `RidgeDCA`."""

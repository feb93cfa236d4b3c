"""What a scatter model keeps of its rows: a dense, sketched or sparse state, or a window."""

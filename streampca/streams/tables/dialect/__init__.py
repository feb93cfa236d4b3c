"""How a text is laid out: its separator, its header, and where its rows start."""

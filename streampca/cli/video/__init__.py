"""`streampca video`."""

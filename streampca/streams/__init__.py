"""Images and tables as rows."""

"""What every model shares: checks, staleness, projection, moments, windows and files."""

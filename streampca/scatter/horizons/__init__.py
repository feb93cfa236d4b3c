"""`half_life="auto"`: keep a few horizons, and predict by those that have lately done best."""

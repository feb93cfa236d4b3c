"""`streampca monitor`: the options, one run over a table, and all that it writes."""

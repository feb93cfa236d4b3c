"""`streampca image`: the options, the work on windows, and the pictures that it draws."""

"""Times: reading them, ordering rows by them, and putting readings on a grid."""

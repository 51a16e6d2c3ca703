"""Storing backends: tar archives and the SQLite state file."""

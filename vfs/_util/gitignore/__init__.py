"""Parsing and matching of gitignore patterns."""

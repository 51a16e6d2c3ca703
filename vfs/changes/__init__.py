"""Reviewing and applying an overlay's changes: diff, patch and commit."""

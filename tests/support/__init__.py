"""Shared test helpers that are not part of `vfs.testing`."""

"""Path, text and container utilities that have no filesystem semantics."""

"""The `Filtered` backend, which makes entries hidden or read-only by gitignore patterns."""

"""The `Memory` backend: a copy-on-write directory tree in process memory."""

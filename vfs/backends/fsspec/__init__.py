"""The `Fsspec` backend, which mounts object stores and archives through fsspec."""

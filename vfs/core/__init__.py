"""The backend contract, mounts and path resolution.

This package imports only `_util`, `errors` and `constants`.

Lock order: a file handle, each overlay from the outermost to the innermost, then a `Memory` lock or
the `Host` lock. Closing a file never blocks on any of them, because a finalizer may run while one
is held.
"""

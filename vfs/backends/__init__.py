"""The backends, which provide the storage behind a mount.

This package builds on `core`. A backend never resolves a virtual path or follows a symlink.
"""

"""Mount a `FileSystem` on a host directory through Linux FUSE."""

from vfs.adapters.fuse.mounting import mount

__all__ = ["mount"]

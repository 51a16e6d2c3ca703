"""The driver that runs programs on the kernel's overlay filesystem.

See docs/reference/drivers.md.
"""

from vfs.sandbox.overlayfs.driver import OverlayfsDriver

__all__ = ["OverlayfsDriver"]

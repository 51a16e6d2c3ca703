"""Whether an overlay may take a read as evidence that the guest has seen a file.

It may not for a search, which shows only a few lines, or for a program, whose reads the kernel can
answer from its cache. Those calls run inside `unobserved_reads`.
"""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Final

_is_unobserved: Final = ContextVar("is_unobserved", default=False)


def unobserved_reads() -> AbstractContextManager[object]:
    """Return a context manager within which this thread's reads record no baselines.

    Its writes are then treated as a program's: they may be based on an older version of the file.
    """
    return _is_unobserved.set(True)


def observed_reads() -> AbstractContextManager[object]:
    """Return a context manager that suspends `unobserved_reads`, for an application's callback."""
    return _is_unobserved.set(False)


def are_reads_unobserved() -> bool:
    """Return whether this thread is inside `unobserved_reads`."""
    return _is_unobserved.get()

"""Run real programs on a `FileSystem`, confined by bubblewrap."""

from vfs.sandbox.command import CancellationToken, CommandCancelledError
from vfs.sandbox.layout import PATH
from vfs.sandbox.output import Completed
from vfs.sandbox.process import Process
from vfs.sandbox.runner import check, run
from vfs.sandbox.session import Session
from vfs.sandbox.worker import SessionClosedError

__all__ = [
    "PATH",
    "CancellationToken",
    "CommandCancelledError",
    "Completed",
    "Process",
    "Session",
    "SessionClosedError",
    "check",
    "run",
]

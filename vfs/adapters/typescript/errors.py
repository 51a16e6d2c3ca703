"""The exceptions raised by creating or calling a `Component`."""

from vfs.errors import escape_unprintable


class ComponentError(Exception):
    """The base class of component errors. Calling a closed component raises it directly."""


class SourceError(ComponentError):
    """The source has a syntax error, or imports a module or a name that does not exist."""


class MissingExportError(ComponentError):
    """The module exports no function with the requested name."""


class UncaughtError(ComponentError):
    """The guest threw an exception and did not catch it.

    `name`, `message`, `code` and `stack` are the properties of the thrown value, or "" if absent.
    """

    def __init__(self, name: str, message: str, code: str, stack: str) -> None:
        super().__init__(name, message, code, stack)
        self.name = name
        self.message = message
        self.code = code
        self.stack = stack

    def __str__(self) -> str:
        return escape_unprintable(f"{self.name}: {self.message}" if self.name else self.message)


class UnsettledError(ComponentError):
    """The guest awaits a promise, and no pending job remains that could settle it."""


class TimeLimitError(ComponentError):
    """The guest ran for longer than `timeout`."""


class MemoryLimitError(ComponentError):
    """The guest needed more than `max_memory`."""


class StackLimitError(ComponentError):
    """The guest overflowed its stack."""

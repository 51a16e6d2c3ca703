"""Run TypeScript modules that access a `FileSystem` by importing `agentc:fs`."""

from vfs.extras import import_extra

import_extra("quickjs_rs", "typescript")

from vfs.adapters.typescript.component import Component, declarations  # noqa: E402
from vfs.adapters.typescript.errors import (  # noqa: E402
    ComponentError,
    MemoryLimitError,
    MissingExportError,
    SourceError,
    StackLimitError,
    TimeLimitError,
    UncaughtError,
    UnsettledError,
)

__all__ = [
    "Component",
    "ComponentError",
    "MemoryLimitError",
    "MissingExportError",
    "SourceError",
    "StackLimitError",
    "TimeLimitError",
    "UncaughtError",
    "UnsettledError",
    "declarations",
]

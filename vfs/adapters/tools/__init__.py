"""Tools for a model: those of the reference MCP filesystem server, and commands in a sandbox."""

from vfs.adapters.toolbox import ToolError
from vfs.adapters.tools.catalog import FileTools
from vfs.adapters.tools.commands import CommandTools

__all__ = ["CommandTools", "FileTools", "ToolError"]

"""Helpers that call the file tools on a small in-memory tree."""

import pytest

import vfs
from support.stacks import make_filesystem
from vfs.adapters.tools import FileTools, ToolError
from vfs.testing import plant


class ToolClient:
    """Calls the file tools of `fs` with keyword arguments."""

    def __init__(self, fs):
        self.fs = fs
        self.toolbox = FileTools(fs)

    def __call__(self, name, **arguments):
        """Call the tool `name` with `arguments`, and return the content of its result."""
        return self.toolbox.call(name, arguments)["content"]

    def capture_error(self, name, **arguments):
        """Assert that the tool `name` raises `ToolError` for `arguments`; return the message."""
        with pytest.raises(ToolError) as error_info:
            self(name, **arguments)
        return str(error_info.value)


def make_tools(tree, modes=None):
    """Return a `ToolClient` for a `Memory` backend that contains `tree`, with `modes`."""
    return ToolClient(make_filesystem(plant(vfs.Memory(), tree, modes)))


def make_edits(*pairs):
    """Return the `edits` argument of `edit_file` for `pairs` of old and new text."""
    return [{"oldText": old_text, "newText": new_text} for old_text, new_text in pairs]

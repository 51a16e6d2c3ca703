"""Lookup of optional dependencies: Python packages and host programs."""

import os
from importlib import import_module
from types import ModuleType
lazy from shutil import which

from vfs.errors import CapabilityUnavailableError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import and return `module`, which is or requires an optional dependency.

    If it is missing, raise a `ModuleNotFoundError` that names the `extra` to install.
    """
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        message = f"{error.name} is missing: install sandbox-vfs[{extra}]"
        raise ModuleNotFoundError(message, name=error.name) from None


def find_program(name: str, package: str, path: str | None = None) -> str:
    """Return the absolute path of the program `name`, searching `path` or, by default, `PATH`.

    If it is missing, raise a `CapabilityUnavailableError` that names the `package` to install.
    """
    program = which(name, path=path)
    if program is None:
        raise CapabilityUnavailableError(f"{name} is missing: install the package {package}")
    return os.path.abspath(program)

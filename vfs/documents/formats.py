"""Dispatch by file suffix to the module that extracts a document's text or fills a template."""

import re
from collections.abc import Mapping
from posixpath import splitext
from types import ModuleType
from typing import Any, Final

from vfs.documents.plain import DocumentError, decode_text
from vfs.extras import import_extra

TEXT_SUFFIXES: Final = (".md", ".markdown", ".txt", ".csv", ".json")
# Each module has `extract_text(data) -> str`.
_TEXT_MODULES: Final = {".pdf": "pdf.text", ".docx": "docx.text", ".xlsx": "xlsx.text"}
# Each module has `list_placeholders(data) -> list[str]` and `fill_template(data, values) -> bytes`.
_TEMPLATE_MODULES: Final = {".md": "markdown", ".docx": "docx.template", ".xlsx": "xlsx.template"}
_LFS_POINTER_PATTERN: Final = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n(?:ext-.*\n)*oid sha256:"
)

TEMPLATE_SUFFIXES: Final = tuple(_TEMPLATE_MODULES)


def get_suffix(path: str) -> str:
    """Return the suffix of `path`, including its dot, in lower case."""
    return splitext(path)[1].lower()


def extract_text(path: str, data: bytes) -> str | None:
    """Return the text in `data`, the content of the file `path`.

    Return None for a binary file with an unknown suffix. Raise `DocumentError` if `data` is not
    valid for a known suffix.
    """
    _reject_lfs_pointer(data)
    suffix = get_suffix(path)
    if suffix in _TEXT_MODULES:
        return str(_import_format_module(_TEXT_MODULES[suffix]).extract_text(data))
    try:
        return decode_text(data)
    except DocumentError:
        if suffix in TEXT_SUFFIXES:
            raise
        return None


def list_placeholders(path: str, data: bytes) -> list[str]:
    """Return the field names of the template `data` from the file `path`, in order of first use."""
    _reject_lfs_pointer(data)
    module = _import_format_module(_TEMPLATE_MODULES[get_suffix(path)])
    return list(module.list_placeholders(data))


def fill_template(path: str, data: bytes, values: Mapping[str, Any]) -> bytes:
    """Return the template `data` from the file `path`, with `values` substituted for its fields."""
    _reject_lfs_pointer(data)
    module = _import_format_module(_TEMPLATE_MODULES[get_suffix(path)])
    return bytes(module.fill_template(data, values))


def _reject_lfs_pointer(data: bytes) -> None:
    """Raise `DocumentError` if `data` is a Git LFS pointer in place of the file's content."""
    if _LFS_POINTER_PATTERN.match(data):
        raise DocumentError(
            "the file is a Git LFS pointer, not the document: commit the file without LFS, "
            "or run `git lfs pull` and use the directory without a repository"
        )


def _import_format_module(name: str) -> ModuleType:
    """Import the submodule `name` of this package, which may require the extra `documents`."""
    return import_extra(f"vfs.documents.{name}", "documents")

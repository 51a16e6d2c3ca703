"""Opens a repository: finds its directories, and checks that its format can be read."""

import os
from typing import Final

from vfs.backends.git.objects import ObjectDatabase
from vfs.backends.git.refs import RefStore
from vfs.backends.git.revisions import Commit, resolve_revision
from vfs.errors import InvalidPathError, UnsupportedError, raise_typed
from vfs.extras import import_extra

_MAX_POINTER_BYTES: Final = 8192
# The extensions that select a format, and the values that can be read. The first is the default.
_FORMAT_EXTENSIONS: Final = {
    "objectformat": ["sha1", "sha256"],
    "refstorage": ["files", "reftable"],
}
# These do not change how an object or a ref is read.
_IGNORED_EXTENSIONS: Final = (
    *("compatobjectformat", "noop", "noop-v1", "partialclone", "preciousobjects"),
    *("relativeworktrees", "submodulepathconfig", "worktreeconfig"),
)


def open_commit(path: str, rev: str) -> tuple[ObjectDatabase, Commit]:
    """Open the repository at `path`, and return its object database and the commit `rev`."""
    object_formats = import_extra("dulwich.object_format", "git")
    try:
        os.stat(path)
        git_directory = _follow_pointer(path, ".git", "gitdir: ") or f"{path}/.git"
        if not os.path.lexists(f"{path}/.git"):
            git_directory = path
        common_directory = _follow_pointer(git_directory, "commondir", "") or git_directory
        # A linked worktree has no object directory if its main repository was deleted.
        if not all([os.path.isdir(f"{common_directory}/{name}") for name in ("objects", "refs")]):
            raise _make_not_repository_error()
        formats = _read_formats(f"{common_directory}/config")
        object_format = object_formats.get_object_format(formats["objectformat"])
        database = ObjectDatabase(f"{common_directory}/objects", object_format)
        is_reftable = formats["refstorage"] == "reftable"
        refs = RefStore(git_directory, common_directory, is_reftable, database.id_length)
        return database, resolve_revision(refs, database, rev)
    except OSError as error:
        raise_typed(error, path)


def _follow_pointer(directory: str, name: str, prefix: str) -> str | None:
    """Return the path that follows `prefix` in the file `name` of `directory`, if it is a file."""
    if not os.path.isfile(f"{directory}/{name}"):
        return None
    with open(f"{directory}/{name}", "rb") as file:
        content = os.fsdecode(file.read(_MAX_POINTER_BYTES)).rstrip("\r\n")
    if not content.startswith(prefix) or "\0" in content:
        raise _make_not_repository_error()
    return os.path.realpath(os.path.join(directory, content[len(prefix) :]))


def _read_formats(config_path: str) -> dict[str, str]:
    """Return the value of each of `_FORMAT_EXTENSIONS` in the file `config_path`.

    Raise `UnsupportedError` for an unknown format version, extension or value.
    """
    config_type = import_extra("dulwich.config", "git").ConfigFile
    try:
        # Git does not follow includes when it determines the format.
        config = config_type.from_path(config_path, expand_includes=False)
    except FileNotFoundError:
        config = config_type()
    except ValueError:
        raise _make_not_repository_error() from None
    core, extensions = [
        {os.fsdecode(key).lower(): os.fsdecode(value) for key, value in config.items((section,))}
        for section in (b"core", b"extensions")
    ]
    version = core.get("repositoryformatversion", "0")
    if version not in ("0", "1"):
        raise _make_unknown_format_error(f"version {version}")
    for name, value in extensions.items():
        if name in _FORMAT_EXTENSIONS:
            is_readable = version == "1" and value in _FORMAT_EXTENSIONS[name]
        else:  # Version 0 gives no meaning to an unknown extension.
            is_readable = version == "0" or name in _IGNORED_EXTENSIONS
        if not is_readable:
            raise _make_unknown_format_error(f"extensions.{name} = {value}")
    return {name: extensions.get(name, values[0]) for name, values in _FORMAT_EXTENSIONS.items()}


def _make_unknown_format_error(setting: str) -> UnsupportedError:
    """Return the error for a repository whose configuration has the unknown `setting`."""
    return UnsupportedError("", f"unknown Git repository format ({setting})")


def _make_not_repository_error() -> InvalidPathError:
    """Return the error for a `repo` argument that is not the root directory of a repository."""
    return InvalidPathError("", "repo is not a Git repository, or not the root directory of one")

"""A table of the backend methods that take a path, with the results that the contract requires.

A status is "ok", an errno name, or "LinkFound(path)".
"""

import stat
from errno import errorcode
from typing import Final

import attrs

import vfs
from vfs.constants import O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY
from vfs.testing.calls import Call
from vfs.testing.trees import Symlink, Tree

# No directory is empty, because Git cannot store an empty directory.
FILES: Final[Tree] = {
    "file": b"one\ntwo\n",
    "other": b"other",
    "dir/file": b"inner",
    "dir/sub/deep": bytes(range(256)) * 300,
    "dir-2/é b": b"",
    "dir.txt": b"\r\n",
    "Z": b"z",
}
SYMLINKS: Final[Tree] = {
    "link": Symlink("dir"),
    "dir/back": Symlink("../file"),
    "dir/sibling": Symlink("file"),
    "dangling": Symlink("missing"),
    "loop": Symlink("loop"),
    "out": Symlink("../outside"),
}

TEST_PATHS: Final = ("file", "dir", "missing", "missing/x", "file/x")
READ_LIMIT: Final = 2**20

# The expected status for each of `TEST_PATHS`, and then for a symlink. "link" means `LinkFound`.
_LSTAT: Final = "ok ok ok ok ENOTDIR ok"
_LOOKUP: Final = "ok ok ENOENT ENOENT ENOTDIR ok"
_SETATTR: Final = "ok ok ENOENT ENOENT ENOTDIR link"
_SCANDIR: Final = "ENOTDIR ok ENOENT ENOENT ENOTDIR link"
_READLINK: Final = "EINVAL EINVAL ENOENT ENOENT ENOTDIR ok"
_OPEN: Final = "ok EISDIR ENOENT ENOENT ENOTDIR link"
_WRITE: Final = "ok EISDIR ok ENOENT ENOTDIR link"
_CREATE: Final = "EEXIST EEXIST ok ENOENT ENOTDIR EEXIST"
_REPLACE: Final = "ok EISDIR ok ENOENT ENOTDIR ok"
_UNLINK: Final = "ok EISDIR ENOENT ENOENT ENOTDIR ok"
_RMDIR: Final = "ENOTDIR ENOTEMPTY ENOENT ENOENT ENOTDIR ENOTDIR"
_REMOVE_TREE: Final = "ENOTDIR ok ENOENT ENOENT ENOTDIR ENOTDIR"

# Placeholders for the path under test: as one argument, or as a directory and a name.
_PATH: Final = object()
_SPLIT_PATH: Final = object()


@attrs.frozen
class MethodCase:
    """A call of the backend method `name`, with a placeholder for the path in `arguments`.

    `statuses` lists the expected status for each of `TEST_PATHS` and for a symlink.
    `required_flags` names the flags of `BackendTests` without which the call must fail.
    """

    name: str
    arguments: tuple[object, ...]
    statuses: str
    required_flags: tuple[str, ...] = ()

    def make_call(self, path: str) -> Call:
        """Return the `Call` with `path` substituted for the placeholder."""
        substitutions = {_PATH: (path,), _SPLIT_PATH: path.rpartition("/")[::2]}
        groups = [substitutions.get(argument, (argument,)) for argument in self.arguments]
        return Call(self.name, tuple(value for group in groups for value in group))

    def get_expected_status(self, path: str) -> str:
        """Return the expected status for `path`, which is one of `TEST_PATHS` or a symlink."""
        if path in TEST_PATHS:
            return self.statuses.split()[TEST_PATHS.index(path)]
        return self.statuses.split()[-1].replace("link", f"LinkFound({path})")


_WRITABLE: Final = ("writable",)
_CHMOD: Final = vfs.Attributes(0o700)
_TOUCH: Final = vfs.Attributes(mtime_ns=10**9)

# The optional methods that a backend overrides only for speed.
FAST_PATH_CASES: Final = {
    "scandir_in": MethodCase("scandir_in", (_SPLIT_PATH,), _SCANDIR),
    "lstat_in": MethodCase("lstat_in", (_SPLIT_PATH,), _LSTAT),
    "read_file": MethodCase("read_file", (_PATH, READ_LIMIT), _OPEN),
    "read_file_in": MethodCase("read_file_in", (_SPLIT_PATH, READ_LIMIT), _OPEN),
    "write_file": MethodCase("write_file", (_PATH, b"new", 0, None), _WRITE, _WRITABLE),
    "write_file append": MethodCase(
        "write_file", (_PATH, b"new", O_APPEND, None), _WRITE, _WRITABLE
    ),
    "write_file excl": MethodCase("write_file", (_PATH, b"new", O_EXCL, None), _CREATE, _WRITABLE),
    "write_file_in": MethodCase("write_file_in", (_SPLIT_PATH, b"new", 0, None), _WRITE, _WRITABLE),
    "truncate": MethodCase("truncate", (_PATH, 2), _OPEN, _WRITABLE),
    "remove_tree": MethodCase("remove_tree", (_PATH,), _REMOVE_TREE, _WRITABLE),
    "rename_in from": MethodCase("rename_in", (_SPLIT_PATH, "", "unused"), _LOOKUP, _WRITABLE),
    "rename_in onto": MethodCase("rename_in", ("", "other", _SPLIT_PATH), _REPLACE, _WRITABLE),
}
METHOD_CASES: Final = {
    "lstat": MethodCase("lstat", (_PATH,), _LSTAT),
    "identity": MethodCase("identity", (_PATH,), _LOOKUP),
    "scandir": MethodCase("scandir", (_PATH,), _SCANDIR),
    "readlink": MethodCase("readlink", (_PATH,), _READLINK),
    "open": MethodCase("open", (_PATH, O_RDONLY, None), _OPEN),
    "open rdwr": MethodCase("open", (_PATH, O_RDWR, None), _OPEN, _WRITABLE),
    "open trunc": MethodCase("open", (_PATH, O_RDONLY | O_TRUNC, None), _OPEN, _WRITABLE),
    "open creat": MethodCase("open", (_PATH, O_WRONLY | O_CREAT, None), _WRITE, _WRITABLE),
    "open excl": MethodCase("open", (_PATH, O_WRONLY | O_CREAT | O_EXCL, None), _CREATE, _WRITABLE),
    "mkdir": MethodCase("mkdir", (_PATH, None), _CREATE, _WRITABLE),
    "symlink": MethodCase("symlink", (_PATH, vfs.Link("other")), _CREATE, ("writable", "links")),
    "unlink": MethodCase("unlink", (_PATH,), _UNLINK, _WRITABLE),
    "rmdir": MethodCase("rmdir", (_PATH,), _RMDIR, _WRITABLE),
    "rename from": MethodCase("rename", (_PATH, "unused"), _LOOKUP, _WRITABLE),
    "rename onto": MethodCase("rename", ("other", _PATH), _REPLACE, _WRITABLE),
    "setattr": MethodCase("setattr", (_PATH, _CHMOD, True), _SETATTR, ("writable", "modes")),
    "setattr nofollow": MethodCase(
        "setattr", (_PATH, _TOUCH, False), _LOOKUP, ("writable", "modes")
    ),
    **FAST_PATH_CASES,
}


def capture_status(call: Call, target: object) -> str:
    """Run `call` on `target`, and return "ok", the errno name, or "LinkFound(path)"."""
    return capture_status_and_result(call, target)[0]


def capture_status_and_result(call: Call, target: object) -> tuple[str, object]:
    """Run `call` on `target`, and return its status and the backend-independent part of its result.

    If the call returns a `File`, close it.
    """
    result = call.capture_result(target)
    if isinstance(result, vfs.LinkFound):
        return f"LinkFound({result.args[0]})", None
    if isinstance(result, OSError):
        return errorcode.get(result.errno or 0, repr(result)).replace("EOPNOTSUPP", "ENOTSUP"), None
    if isinstance(result, vfs.File):
        result.close()
        return "ok", None
    if isinstance(result, vfs.Stats):
        return "ok", (stat.S_IFMT(result.mode), result.size if result.is_file() else None)
    if isinstance(result, vfs.Listing):
        return "ok", (result.files, result.file_types)
    return "ok", result

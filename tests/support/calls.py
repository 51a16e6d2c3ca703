"""A table of every `FileSystem` call that takes a path."""

import stat
from collections.abc import Callable

import attrs

from support.assertions import capture_result
from vfs.constants import O_CREAT, O_RDONLY, O_TRUNC, O_WRONLY


@attrs.frozen
class Call:
    """A `FileSystem` call on one path, which `run(fs, path)` makes.

    `follows_symlink` is whether the call follows a final symlink, and `is_write` is whether it
    modifies the mount that contains the path. A call with two paths uses `existing_file` or
    `missing_file` in the working directory as the other one.
    """

    run: Callable
    follows_symlink: bool = False
    is_write: bool = False


def make_opener(mode):
    """Return a function of `(fs, path)` that opens `path` with `mode` and closes it."""
    return lambda fs, path: fs.open(path, mode).close()


def get_owner_ids(fs):
    """Return the uid and gid of `existing_file` in `fs`."""
    stats = fs.stat("existing_file")
    return stats.uid, stats.gid


CALLS = {
    "read_file": Call(lambda fs, path: fs.read_file(path), follows_symlink=True),
    "write_file": Call(
        lambda fs, path: fs.write_file(path, b"new"), follows_symlink=True, is_write=True
    ),
    "write_file exclusive": Call(
        lambda fs, path: fs.write_file(path, b"new", exclusive=True), is_write=True
    ),
    "append_file": Call(
        lambda fs, path: fs.append_file(path, b"new"), follows_symlink=True, is_write=True
    ),
    "open r": Call(make_opener("r"), follows_symlink=True),
    "open r+b": Call(make_opener("r+b"), follows_symlink=True, is_write=True),
    "open wb": Call(make_opener("wb"), follows_symlink=True, is_write=True),
    "open ab": Call(make_opener("ab"), follows_symlink=True, is_write=True),
    "open xb": Call(make_opener("xb"), is_write=True),
    "open O_CREAT": Call(make_opener(O_WRONLY | O_CREAT), follows_symlink=True, is_write=True),
    "open O_TRUNC": Call(make_opener(O_RDONLY | O_TRUNC), follows_symlink=True, is_write=True),
    "stat": Call(lambda fs, path: stat.S_IFMT(fs.stat(path).mode), follows_symlink=True),
    "lstat": Call(lambda fs, path: stat.S_IFMT(fs.lstat(path).mode)),
    "access": Call(lambda fs, path: fs.access(path), follows_symlink=True),
    "exists": Call(lambda fs, path: fs.exists(path), follows_symlink=True),
    "readdir": Call(lambda fs, path: fs.readdir(path), follows_symlink=True),
    "readdir recursive": Call(
        lambda fs, path: fs.readdir(path, recursive=True), follows_symlink=True
    ),
    "readdir with types": Call(
        lambda fs, path: fs.readdir(path, with_file_types=True), follows_symlink=True
    ),
    "walk": Call(lambda fs, path: list(fs.walk(path)), follows_symlink=True),
    "mkdir": Call(lambda fs, path: fs.mkdir(path), is_write=True),
    "mkdir recursive": Call(
        lambda fs, path: fs.mkdir(path, recursive=True), follows_symlink=True, is_write=True
    ),
    "mkdtemp": Call(lambda fs, path: fs.mkdtemp(f"{path}/t-"), follows_symlink=True, is_write=True),
    "rm": Call(lambda fs, path: fs.rm(path), is_write=True),
    "rm recursive": Call(lambda fs, path: fs.rm(path, recursive=True), is_write=True),
    "rm force": Call(lambda fs, path: fs.rm(path, force=True), is_write=True),
    "rmdir": Call(lambda fs, path: fs.rmdir(path), is_write=True),
    "unlink": Call(lambda fs, path: fs.unlink(path), is_write=True),
    "rename from": Call(lambda fs, path: fs.rename(path, "missing_file"), is_write=True),
    "rename onto": Call(lambda fs, path: fs.rename("existing_file", path), is_write=True),
    "truncate": Call(lambda fs, path: fs.truncate(path, 1), follows_symlink=True, is_write=True),
    "copy_file from": Call(
        lambda fs, path: fs.copy_file(path, "missing_file"), follows_symlink=True
    ),
    "copy_file onto": Call(
        lambda fs, path: fs.copy_file("existing_file", path), follows_symlink=True, is_write=True
    ),
    "copy_file exclusive": Call(
        lambda fs, path: fs.copy_file("existing_file", path, exclusive=True), is_write=True
    ),
    "symlink": Call(lambda fs, path: fs.symlink("existing_file", path), is_write=True),
    "readlink": Call(lambda fs, path: fs.readlink(path)),
    "chmod": Call(lambda fs, path: fs.chmod(path, 0o700), follows_symlink=True, is_write=True),
    "chown": Call(
        lambda fs, path: fs.chown(path, *get_owner_ids(fs)), follows_symlink=True, is_write=True
    ),
    "lchown": Call(lambda fs, path: fs.lchown(path, *get_owner_ids(fs)), is_write=True),
    "at": Call(lambda fs, path: fs.at(path).cwd, follows_symlink=True),
    "within": Call(lambda fs, path: fs.within(path).cwd, follows_symlink=True),
    "raw.set_times": Call(
        lambda fs, path: fs.raw.set_times(path, 1, 1), follows_symlink=True, is_write=True
    ),
    "raw.set_times on a link": Call(
        lambda fs, path: fs.raw.set_times(path, 1, 1, follow=False), is_write=True
    ),
    "raw.usage": Call(lambda fs, path: fs.raw.usage(path), follows_symlink=True),
    "raw.symlink": Call(lambda fs, path: fs.raw.symlink("existing_file", path), is_write=True),
    "raw.readlink": Call(lambda fs, path: fs.raw.readlink(path)),
}


def find_unexpected_results(fs, path, expected, names=CALLS):
    """Run each call in `names` on `path` in `fs`. Return the results that differ from `expected`.

    `expected` is one error class for all calls, or a function from a call's name to its result.
    """
    unexpected_results = {}
    for name in names:
        expected_result = expected if isinstance(expected, type) else expected(name)
        actual = capture_result(CALLS[name].run, fs, path)
        if actual != expected_result:
            unexpected_results[name] = actual
    return unexpected_results

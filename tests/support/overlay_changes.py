"""Changes that take an overlay several steps, for the tests that interrupt them."""

from collections.abc import Callable
from typing import NamedTuple

import vfs
from vfs.testing import DIR, Symlink, dump, plant

OLD_CONTENT = b"old bytes " * 500
NEW_CONTENT = b"the new bytes " * 1000

FILES = {"a/b/f": OLD_CONTENT, "a/b/g": b"g"}
TREES = {"a/d/f": OLD_CONTENT, "a/d/l": Symlink("f"), "a/d/s/g": b"g", "a/e": DIR}
READ_ONLY_MODES = {"a": 0o555, "a/b": 0o500, "a/b/f": 0o640}
MIXED_MODES = {"a/d/f": 0o751, "a/d/s": 0o555}


class ChangeScenario(NamedTuple):
    """The change `run` gets a filesystem with `tree`, and a read handle on `open_path` or None.

    `edited_path` is a file that is written beforehand, so that an overlay has it in its upper.
    """

    run: Callable
    tree: dict = FILES
    modes: dict | None = None
    edited_path: str | None = None
    open_path: str | None = None

    def start(self, fs):
        """Put `fs` in the initial state, and return the read handle or None."""
        if self.edited_path:
            fs.append_file(self.edited_path, b"edited")
        return fs.open(self.open_path, "rb") if self.open_path else None

    def result(self):
        """Return the view, without times, that the change produces on a `Memory`."""
        with vfs.FileSystem({"/": plant(vfs.Memory(), self.tree, self.modes)}) as fs:
            reader = self.start(fs)
            self.run(fs, reader)
            return remove_times(snapshot_view(fs, reader))


def make_method_call(method, *arguments):
    """Return a `run` function that calls the filesystem's `method` with `arguments`."""
    return lambda fs, reader: getattr(fs, method)(*arguments)


CHANGES = {
    "write": ChangeScenario(
        make_method_call("write_file", "a/b/f", NEW_CONTENT), modes=READ_ONLY_MODES
    ),
    "append": ChangeScenario(
        make_method_call("append_file", "a/b/f", NEW_CONTENT), modes=READ_ONLY_MODES
    ),
    "append under a reader": ChangeScenario(
        make_method_call("append_file", "a/b/f", NEW_CONTENT), open_path="a/b/f"
    ),
    "open r+": ChangeScenario(make_method_call("open", "a/b/f", "r+b")),
    "open w": ChangeScenario(make_method_call("open", "a/b/f", "wb")),
    "open x": ChangeScenario(make_method_call("open", "a/b/new", "xb")),
    "chmod": ChangeScenario(make_method_call("chmod", "a/b/f", 0o700), modes=READ_ONLY_MODES),
    "chmod by a reader": ChangeScenario(lambda fs, reader: reader.chmod(0o700), open_path="a/b/f"),
    "truncate": ChangeScenario(make_method_call("truncate", "a/b/f", 3)),
    "create below read-only directories": ChangeScenario(
        make_method_call("write_file", "a/b/c/new", NEW_CONTENT),
        {"a/b/c": DIR},
        {"a": 0o555, "a/b": 0o500},
    ),
    "remove a file": ChangeScenario(make_method_call("unlink", "a/b/f"), open_path="a/b/f"),
    "remove a copied file": ChangeScenario(
        make_method_call("unlink", "a/b/f"), edited_path="a/b/f"
    ),
    "remove a directory": ChangeScenario(make_method_call("rmdir", "a/e"), {"a/e": DIR}),
    "rename a file": ChangeScenario(
        make_method_call("rename", "a/b/f", "a/new"), open_path="a/b/f"
    ),
    "rename over a file": ChangeScenario(
        make_method_call("rename", "a/b/f", "a/b/g"), open_path="a/b/g"
    ),
    "rename a tree": ChangeScenario(make_method_call("rename", "a/d", "a/new"), TREES, MIXED_MODES),
    "rename a partly copied tree": ChangeScenario(
        make_method_call("rename", "a/d", "a/new"), TREES, MIXED_MODES, edited_path="a/d/s/g"
    ),
    "rename over an empty directory": ChangeScenario(
        make_method_call("rename", "a/d", "a/e"), {"a/d/f": OLD_CONTENT, "a/e": DIR}
    ),
}


def snapshot_view(fs, reader=None):
    """Return the content, mode and mtime of every entry of `fs`, and of the open file `reader`."""
    view = {name: (entry, mode, mtime) for name, (entry, mode, *_, mtime) in dump(fs).items()}
    if reader:
        stats = reader.stat()
        view["the reader"] = reader.pread(2 * len(NEW_CONTENT), 0), oct(stats.mode), stats.mtime_ns
    return view


def remove_times(view):
    """Return `view` without its modification times."""
    return {name: (entry, mode) for name, (entry, mode, _) in view.items()}


def exclude_reader(view):
    """Return `view` without the open file, as another process would see it."""
    return {name: value for name, value in view.items() if name != "the reader"}

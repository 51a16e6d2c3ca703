"""Workloads that compare the tool `search_content` with `grep -r` on the standard library.

Each round uses a new mount, so an overlay's time includes recording a baseline for each file.
"""

import os
import shutil
import subprocess
import sysconfig
from functools import cache, partial

from subject import Subject
from tree import Batch, BenchmarkTree
from workloads import Round

import vfs
from vfs.adapters.tools import FileTools


@cache
def copy_standard_library() -> str:
    """Copy the standard library's source into the working directory, and return its path."""
    root = os.path.abspath("stdlib")
    # `_sysconfig*` can have matching lines over 400 bytes, which `search_content` truncates.
    ignore_filter = shutil.ignore_patterns(
        "site-packages", "__pycache__", "lib-dynload", "config-*", "_sysconfig*"
    )
    return shutil.copytree(sysconfig.get_path("stdlib"), root, ignore=ignore_filter)


HOST, OVERLAY, GREP = (
    Subject(name, copy_standard_library, {}, file_count=0, is_on_tmpfs=True)
    for name in ("host", "overlay", "grep")
)


def run_grep(root: str, pattern: str, literal: bool, ignore_case: bool) -> str:
    """Return the output of `grep -rn` for `pattern` in `root`.

    `literal` selects a fixed-string search, and `ignore_case` a case-insensitive one.
    """
    options = "-rnI" + ("F" if literal else "E") + "i" * ignore_case
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C"}  # The fastest locale for grep.
    return subprocess.check_output(["grep", options, pattern, root], env=environment, text=True)


def search_files(
    pattern: str, literal: bool, ignore_case: bool, tree: BenchmarkTree, batch_size: int
) -> Round:
    """Time one search for `pattern` in `tree`, with `literal` and `ignore_case` as options."""
    root = tree.fs
    run_peer = partial(run_grep, root, pattern, literal, ignore_case)
    if tree.subject is GREP:
        output = yield Batch(run_peer, 1)
    else:
        host = vfs.Host(root)
        tools = FileTools(
            vfs.FileSystem({root: host if tree.subject is HOST else vfs.Overlay(host)})
        )
        arguments = {
            "path": root,
            "pattern": pattern,
            "literal": literal,
            "ignoreCase": ignore_case,
        }
        output = yield Batch(lambda: tools.call("search_content", arguments)["content"], 1)
    assert sorted(output.splitlines()) == sorted(run_peer().splitlines())


SEARCHES = {
    f"{name}_{'anycase' if ignore_case else 'exact'}": partial(search_files, *pattern, ignore_case)
    for name, pattern in [
        ("literal", ("getaddrinfo", True)),
        ("regex", (r"def \w+_timeout\(", False)),
    ]
    for ignore_case in (False, True)
}

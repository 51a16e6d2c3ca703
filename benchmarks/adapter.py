"""Subjects that compare the fsspec adapter with fsspec's `MemoryFileSystem` on the same calls."""

import attrs
import peers
import workloads
from subject import Subject

import vfs
from vfs.adapters.fsspec import VirtualFileSystem


def make_subjects(**calls: str) -> tuple[Subject, list[Subject]]:
    """Return the adapter's subject and a list of its peer, with `calls` overriding the defaults."""
    peer = peers.FSSPEC
    if calls:
        namespace = {"read": peers.read_and_close, "write": peers.write_and_close}
        peer = attrs.evolve(peer, calls={**peer.calls, **calls}, namespace=namespace)
    adapter = attrs.evolve(
        peer, name="vfs", make_filesystem=lambda: VirtualFileSystem(vfs.FileSystem())
    )
    return adapter, [peer]


# The row name, workload and overridden calls of each row that uses another part of fsspec's API.
ALTERNATIVE_CALLS = [
    ("open_read", workloads.read_files, {"read": "read(fs.open(path, 'rb'))"}),
    ("open_write", workloads.overwrite_files, {"overwrite": "write(fs.open(path, 'wb'), data)"}),
    ("ls_detail", workloads.list_directories, {"list": "[entry['name'] for entry in fs.ls(path)]"}),
    (
        "os_walk",
        workloads.walk_project,
        {"walk": "sum(len(files) for _, _, files in fs.walk(path))"},
    ),
]

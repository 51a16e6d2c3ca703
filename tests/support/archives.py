"""Helpers for the tests of `save` and `load`: snapshots to compare, and archive builders."""

import io
import subprocess
import tarfile

import vfs
from vfs.backends.overlay.changes import OverlayChanges
from vfs.backends.overlay.records import BaselineRecord, encode_record
from vfs.core.backend import list_subtree


def save_to_bytes(backend):
    """Return the archive that `vfs.save` writes for `backend`."""
    file = io.BytesIO()
    vfs.save(backend, file)
    return file.getvalue()


def load_from_bytes(data, **options):
    """Return the backend that `vfs.load` builds from the archive `data` with `options`."""
    return vfs.load(io.BytesIO(data), **options)


def snapshot_entries(backend):
    """Return the content, mode, uid, gid and times of every entry of `backend`, by path."""
    privileged_view, entries = backend.owner(), {}
    for path in list_subtree(privileged_view, ""):
        stats = privileged_view.lstat(path)
        content = privileged_view.readlink(path) if stats.is_symlink() else None
        if stats.is_file():
            content = privileged_view.read_file(path, stats.size)
        entries[path] = (
            content,
            oct(stats.mode),
            stats.uid,
            stats.gid,
            stats.mtime_ns,
            stats.atime_ns,
        )
    return entries


def remove_atimes(entries):
    """Return the snapshot `entries` without access times, which reading a host entry can change."""
    return {path: entry[:-1] for path, entry in entries.items()}


def get_metadata(overlay):
    """Return the whiteouts of `overlay`, and the stored fields of its baselines by path."""
    metadata = OverlayChanges(overlay).snapshot_metadata()
    baselines = {
        path: tuple(encode_record(BaselineRecord(path, baseline))[2:])
        for path, baseline in metadata.baselines.to_dict().items()
    }
    return set(metadata.whiteouts.to_dict()), baselines


def build_member(name, content=b"", **fields):
    """Return the blocks that `tarfile` writes for `name`, `content` and the `TarInfo` `fields`."""
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for key, value in fields.items():
        setattr(info, key, value)
    return info.tobuf(tarfile.PAX_FORMAT) + content + bytes(-len(content) % 512)


def build_archive(*members):
    """Return the encoded `members` followed by the end blocks."""
    return b"".join(members) + bytes(1024)


def run_tar(*arguments, data=None):
    """Run the system's tar on the input `data` and return its output. It must not fail or warn."""
    result = subprocess.run(["tar", *map(str, arguments)], input=data, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout

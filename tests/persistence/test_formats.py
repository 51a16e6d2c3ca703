"""Every release opens the samples in `data/formats`. Add one for a new version; never edit one."""

import shutil
from hashlib import sha256

import pytest
from support.archives import get_metadata, snapshot_entries
from support.environment import DATA_DIRECTORY

import vfs
from vfs import Link
from vfs.backends.overlay.changes import OverlayChanges
from vfs.testing import Symlink, contents, plant, plant_on_host

FORMATS_DIRECTORY = DATA_DIRECTORY / "formats"

# The user, the group, and the modification and access times.
DEFAULT_ATTRIBUTES = 1000, 100, 1_700_000_000_123_456_789, 1_600_000_000_000_000_001
MEMORY = {
    "": (None, "0o40750", *DEFAULT_ATTRIBUTES),
    "dir": (None, "0o40000", *DEFAULT_ATTRIBUTES),
    "dir/" + "long-" * 30: (bytes(range(256)), "0o104755", *DEFAULT_ATTRIBUTES),
    "é\udcff": (b"", "0o100000", 4_000_000_000, 3_000_000, -1_500_000_000, 0),
    "relative": (Link("dir/" + "long-" * 30), "0o120777", *DEFAULT_ATTRIBUTES),
    "climbing": (Link("../up"), "0o120777", *DEFAULT_ATTRIBUTES),
    "mount": (Link("dir", "mount"), "0o120777", *DEFAULT_ATTRIBUTES),
    "root": (Link("/docs/a", "root"), "0o120777", *DEFAULT_ATTRIBUTES),
    "outside": (Link("/other/place", "outside"), "0o120777", *DEFAULT_ATTRIBUTES),
}

LOWER = {"edited": b"old", "gone/link": Symlink("../read"), "large": b"large", "read": b"read"}
VIEW = {"edited": b"new", "large": b"large", "read": b"read"}
BASELINES = {
    "edited": (0o100644, sha256(b"old").hexdigest()),
    "gone": (0o40755, ""),
    "gone/link": (0o120777, "link " + sha256(b"../read").hexdigest()),
    "large": (0, "stamp 7 2000000 1700000000000000000 1700000000000000001"),
    "read": (0, sha256(b"read").hexdigest()),
}


def test_load_reads_a_version_1_memory_archive():
    assert snapshot_entries(vfs.load(FORMATS_DIRECTORY / "memory-1.tar")) == MEMORY


def test_load_reads_a_version_1_overlay_archive():
    overlay = vfs.load(FORMATS_DIRECTORY / "overlay-1.tar", lower=plant(vfs.Memory(), LOWER))
    assert get_metadata(overlay) == ({"gone"}, BASELINES)
    assert contents(vfs.FileSystem({"/": overlay})) == VIEW
    assert [change.path for change in vfs.commit(overlay)] == ["edited", "gone", "gone/link"]


def test_overlay_reads_a_version_1_journal(temporary_directory):
    inert_symlink = Symlink("/dev/null/vfs-link/root//docs/a")
    upper = plant_on_host(
        temporary_directory / "upper", {"edited": b"new", "half": b"copied", "link": inert_symlink}
    )
    shutil.copyfile(FORMATS_DIRECTORY / "state-1.jsonl", upper / ".vfs-overlay")
    with vfs.Overlay(
        plant(vfs.Memory(), {**LOWER, "half": b"h"}), upper=vfs.Host(upper)
    ) as overlay:
        assert get_metadata(overlay) == ({"gone"}, BASELINES)
        assert (overlay.lstat("").mode, overlay.lstat("").mtime_ns) == (0o40750, 2_000_000_000)
        assert overlay.readlink("link") == Link("/docs/a", "root")
        overlay.unlink("link")
        assert contents(vfs.FileSystem({"/": overlay})) == {**VIEW, "half": b"h"}


def test_opening_a_version_1_journal_upgrades_its_header_and_keeps_its_records(temporary_directory):
    upper = plant_on_host(temporary_directory / "upper", {"edited": b"new"})
    shutil.copyfile(FORMATS_DIRECTORY / "state-1.jsonl", upper / ".vfs-overlay")
    for _ in range(2):
        with vfs.Overlay(plant(vfs.Memory(), LOWER), upper=vfs.Host(upper)) as overlay:
            assert get_metadata(overlay) == ({"gone"}, BASELINES)
        assert (upper / ".vfs-overlay").read_bytes().startswith(b'["sandbox-vfs overlay", 2]\n')


@pytest.mark.parametrize("sample", ["overlay-2.tar", "state-2.jsonl"])
def test_version_2_keeps_baseline_content_and_sources(temporary_directory, sample):
    lower_tree = {"merged": b"1\n2\n3\n\xff\nuser\n", "source": b"\0binary", "read": b"read\n"}
    root = plant_on_host(
        temporary_directory / "lower", lower_tree | dict.fromkeys(["outdated", "unseen"], b"user\n")
    )
    if sample.endswith(".tar"):
        overlay = vfs.load(FORMATS_DIRECTORY / sample, lower=vfs.Host(root))
    else:
        upper_tree = {"merged": b"guest\n2\n3\n\xff\n", "moved": b"\0binary", "chosen": b""}
        upper_tree |= dict.fromkeys(["outdated", "unseen"], b"guest\n")
        upper = plant_on_host(temporary_directory / "upper", upper_tree)
        shutil.copyfile(FORMATS_DIRECTORY / sample, upper / ".vfs-overlay")
        overlay = vfs.Overlay(vfs.Host(root), upper=vfs.Host(upper))
    metadata = OverlayChanges(overlay).snapshot_metadata()
    assert metadata.sources.to_dict() == {"moved": "source", "chosen": ""}
    assert metadata.baselines.get("read").content == b"read\n"
    conflicting_paths = [change.path for change in vfs.diff(overlay) if change.conflict]
    assert conflicting_paths == ["outdated", "unseen"]
    assert [c.path for c in vfs.commit(overlay, exclude=conflicting_paths).merged] == ["merged"]
    assert (root / "merged").read_bytes() == b"guest\n2\n3\n\xff\nuser\n"

"""An overlay behaves as one ordinary filesystem, and never writes to its lower."""

import os

import pytest
from support.assertions import (
    assert_raises_unchanged,
    assert_unchanged,
    capture_result,
    get_permissions,
)
from support.calls import CALLS
from support.stacks import make_filesystem

import vfs
from vfs.testing import DIR, Symlink, contents, dump, host_contents, plant, plant_on_host

JOURNAL_NAME = ".vfs-overlay"
TREE = {
    "existing_file": b"existing_file",
    "d/s/f": b"deep",
    "e/a": b"a",
    "e/b": b"b",
    "link": Symlink("e/a"),
}


def get_usage(memory):
    """Return the byte count and the entry count of `memory`."""
    return memory.usage().bytes, memory.usage().entries


@pytest.mark.parametrize("path", ["e/a", "e", "link", "d/s/new"])
def test_no_call_writes_to_the_lower(overlay, path):
    overlay.make_backend(TREE)
    with assert_unchanged(make_filesystem(overlay.base)):
        for call in CALLS.values():
            upper = overlay.make_host({}) if overlay.writes_to_host else None
            capture_result(call.run, make_filesystem(vfs.Overlay(overlay.base, upper=upper)), path)


def test_reading_copies_nothing_up(overlay):
    overlay.make_backend(TREE)
    upper = vfs.Memory()
    fs = make_filesystem(vfs.Overlay(overlay.base, upper=upper))
    for name, call in CALLS.items():
        if not call.is_write and name != "copy_file from":
            for path in ("e/a", "d", "link", "missing"):
                capture_result(call.run, fs, path)
    assert get_usage(upper) == get_usage(vfs.Memory())


def test_upper_takes_precedence_and_directories_merge():
    lower = {
        "same": b"lower",
        "dir/low": b"",
        "was_dir/x": b"",
        "was_file": b"",
        "l": Symlink("dir"),
    }
    upper = {"same": b"upper", "dir/up": b"", "was_dir": b"file", "was_file/y": b"", "l/z": b""}
    fs = make_filesystem(vfs.Overlay(plant(vfs.Memory(), lower), upper=plant(vfs.Memory(), upper)))
    assert contents(fs) == {**upper, "dir/low": b""}
    assert capture_result(fs.stat, "was_dir/x") is vfs.NotDirectoryError
    assert (
        capture_result(fs.stat, "was_file/x")
        is capture_result(fs.stat, "l/low")
        is vfs.NotFoundError
    )
    for name in ("same", "was_dir", "was_file", "l"):
        fs.rm(name, recursive=True)
    assert fs.readdir(".") == ["dir"]


def test_recreated_directory_is_empty(overlay):
    fs = overlay.make_filesystem(TREE)
    fs.rm("d", recursive=True)
    fs.mkdir("d/s", recursive=True)
    assert fs.readdir("d/s") == []
    assert capture_result(fs.read_file, "d/s/f") is vfs.NotFoundError
    fs.rm("d", recursive=True)
    assert not fs.exists("d")


def test_editing_a_file_keeps_its_siblings(overlay):
    fs = overlay.make_filesystem(TREE)
    with fs.open("e/a", "r+b") as handle:
        handle.write(b"edited")
    assert contents(fs) == {**TREE, "e/a": b"edited"}
    assert contents(make_filesystem(overlay.base)) == TREE


def test_rename_moves_all_of_a_partly_copied_directory(overlay):
    fs = overlay.make_filesystem({"e/a": b"a", "e/b": b"b", "e/gone": b""})
    fs.write_file("e/a", b"edited")
    fs.unlink("e/gone")
    for old, new in (("e", "moved"), ("moved", "e")):
        fs.rename(old, new)
        assert contents(fs) == {f"{new}/a": b"edited", f"{new}/b": b"b"}


def test_directory_emptiness_uses_the_merged_listing(overlay):
    fs = overlay.make_filesystem(TREE)
    fs.unlink("e/a")
    with assert_raises_unchanged(fs, vfs.DirectoryNotEmptyError):
        fs.rmdir("e")
    with assert_raises_unchanged(fs, vfs.DirectoryNotEmptyError):
        fs.rename("d", "e")
    fs.unlink("e/b")
    fs.rename("d", "e")
    assert contents(fs, "e") == {"s/f": b"deep"}


@pytest.mark.parametrize("call", ["write_file", "append_file", "truncate", "open r+b", "open wb"])
def test_copy_up_keeps_the_mode_and_inode_number_of_a_file_and_its_parents(overlay, call):
    fs = overlay.make_filesystem(TREE, {"d/s/f": 0o755, "d/s": 0o550, "d": 0o770})

    def get_modes_and_inodes():
        return [(fs.stat(path).mode, fs.stat(path).ino) for path in ("d/s/f", "d/s", "d", ".")]

    before = get_modes_and_inodes()
    CALLS[call].run(fs, "d/s/f")
    assert get_modes_and_inodes() == before


def test_copy_up_keeps_the_times(overlay):
    fs = overlay.make_filesystem(TREE)
    for path in ("d/s/f", "d/s", "d"):
        make_filesystem(overlay.base).raw.set_times(path, mtime_ns=10**18 + 1)
    with assert_unchanged(fs):
        fs.chmod("d/s/f", 0o644)


def test_recreated_file_inherits_nothing_from_the_deleted_one(overlay):
    fs = overlay.make_filesystem({"file": b"lower"}, {"file": 0o755})
    fs.unlink("file")
    fs.append_file("file", b"appended")
    assert (fs.read_file("file"), get_permissions(fs, "file")) == (b"appended", 0o644)
    fs.rename("file", "moved")
    assert contents(fs) == {"moved": b"appended"}


def test_whiteout_matches_whole_components_only(overlay):
    unaffected = {"ab/file": b"", "a.txt": b"", "b/a": b""}
    fs = overlay.make_filesystem({"a/file": b"", **unaffected})
    fs.rm("a", recursive=True)
    assert contents(fs) == unaffected


def test_copy_up_copies_entries_that_the_guest_cannot_read():
    lower = plant(vfs.Memory(), {"dir/file": b"text"}, {"dir/file": 0, "dir": 0})
    fs = make_filesystem(vfs.Overlay(lower))
    fs.rename("dir", "moved")
    fs.chmod("moved", 0o700)
    fs.chmod("moved/file", 0o600)
    assert contents(fs) == {"moved/file": b"text"}


def test_root_has_the_mode_of_the_upper():
    fs = make_filesystem(vfs.Overlay(plant(vfs.Memory(), {}, {".": 0o555})))
    fs.write_file("file", b"")
    assert get_permissions(fs, ".") == 0o755


@pytest.mark.parametrize("limit", [{"max_bytes": 150}, {"max_entries": 4}], ids=str)
def test_rename_that_exceeds_the_quota_partway_changes_nothing(overlay, limit):
    overlay.make_backend({f"top/dir/{name}": b"x" * 100 for name in "abc"})
    upper = vfs.Memory(**limit)
    fs = make_filesystem(vfs.Overlay(overlay.base, upper=upper))
    before = get_usage(upper)
    with assert_raises_unchanged(fs, vfs.QuotaExceededError):
        fs.rename("top/dir", "moved")
    assert get_usage(upper) == before


@pytest.mark.parametrize("call", ["append_file", "open r+b", "chmod", "rename from"])
def test_copy_up_that_exceeds_the_quota_changes_nothing(overlay, call):
    overlay.make_backend({"dir/large": b"x" * 3_000_000})
    upper = vfs.Memory(max_bytes=2_000_000)
    fs = make_filesystem(vfs.Overlay(overlay.base, upper=upper))
    with assert_raises_unchanged(fs, vfs.QuotaExceededError):
        CALLS[call].run(fs, "dir/large")
    assert get_usage(upper) == get_usage(vfs.Memory())


@pytest.mark.parametrize("call", ["write_file", "append_file"])
def test_write_that_exceeds_the_quota_leaves_the_lower_content_visible(overlay, call):
    overlay.make_backend({"dir/file": b"old"})
    upper = vfs.Memory(max_bytes=10)
    fs = make_filesystem(vfs.Overlay(overlay.base, upper=upper))
    with assert_raises_unchanged(fs, vfs.QuotaExceededError):
        getattr(fs, call)("dir/file", b"x" * 11)
    assert upper.usage().bytes == 0


@pytest.mark.parametrize("call", ["write_file", "open wb", "unlink"])
def test_replacing_a_lower_file_uses_no_quota_for_its_old_content(overlay, call):
    overlay.make_backend({"large": b"x" * 1000})
    fs = make_filesystem(vfs.Overlay(overlay.base, upper=vfs.Memory(max_bytes=10)))
    CALLS[call].run(fs, "large")
    assert contents(fs).get("large") == {"write_file": b"new", "open wb": b""}.get(call)


def test_two_overlays_of_one_lower_share_no_changes(overlay):
    first = overlay.make_filesystem(TREE)
    second = make_filesystem(vfs.Overlay(overlay.base))
    first.rm("e", recursive=True)
    first.write_file("existing_file", b"changed")
    assert contents(second) == TREE


def test_read_only_upper_rejects_writes_and_removals():
    fs = make_filesystem(vfs.Overlay(plant(vfs.Memory(), TREE), upper=vfs.ReadOnly(vfs.Memory())))
    for call in ("write_file", "unlink", "rename from"):
        with assert_raises_unchanged(fs, vfs.PermissionDeniedError):
            CALLS[call].run(fs, "existing_file")


class TestHostUpper:
    @pytest.fixture
    def open_overlay(self, temporary_directory):
        """Return a function that opens a new overlay on the same two directories, as a restart."""
        lower = plant_on_host(temporary_directory / "lower", {**TREE, "odd\n\udcff": b""})
        upper = plant_on_host(temporary_directory / "upper", {})
        return lambda: make_filesystem(vfs.Overlay(vfs.Host(lower), upper=vfs.Host(upper)))

    def test_whiteouts_persist_across_a_restart(self, open_overlay):
        fs = open_overlay()
        fs.rm("d", recursive=True)
        fs.mkdir("d/s", recursive=True)
        fs.rename("e", "moved")
        fs.unlink("odd\n\udcff")
        open_overlay().unlink("link")
        assert contents(open_overlay()) == {
            "existing_file": b"existing_file",
            "d/s": DIR,
            "moved/a": b"a",
            "moved/b": b"b",
        }

    def test_upper_contains_only_the_changes_and_the_journal(
        self, open_overlay, temporary_directory
    ):
        fs = open_overlay()
        fs.unlink("existing_file")
        fs.append_file("e/a", b"!")
        assert sorted(os.listdir(temporary_directory / "upper")) == [JOURNAL_NAME, "e"]
        assert host_contents(temporary_directory / "upper/e") == {"a": b"a!"}

    @pytest.mark.parametrize(
        "path", [JOURNAL_NAME, f"{JOURNAL_NAME}/x", f"e/../{JOURNAL_NAME}", "journal_symlink"]
    )
    def test_guest_cannot_see_or_modify_the_journal(self, open_overlay, temporary_directory, path):
        fs = open_overlay()
        fs.unlink("link")
        fs.raw.symlink(JOURNAL_NAME, "journal_symlink")
        assert JOURNAL_NAME not in fs.readdir(".")
        before = (dump(fs), host_contents(temporary_directory / "upper"))
        for name, call in CALLS.items():
            if path != "journal_symlink" or (call.follows_symlink and name != "mkdir recursive"):
                result = capture_result(call.run, fs, path)
                is_expected_result = (name, result) in (
                    ("exists", False),
                    ("access", False),
                    ("rm force", None),
                )
                assert is_expected_result or result in (
                    vfs.NotFoundError,
                    vfs.PermissionDeniedError,
                ), name
        assert (dump(fs), host_contents(temporary_directory / "upper")) == before

    def test_journal_in_an_unknown_format_raises(self, open_overlay, temporary_directory):
        open_overlay().unlink("existing_file")
        (temporary_directory / "upper" / JOURNAL_NAME).write_bytes(b"some later version\n")
        with pytest.raises(vfs.FilesystemError):
            open_overlay().exists("existing_file")

    def test_only_the_journal_name_is_reserved(self, open_overlay):
        names = [f"e/{JOURNAL_NAME}", f"{JOURNAL_NAME}2", ".wh.spare", "e/.wh..wh..opq"]
        fs = open_overlay()
        before = contents(fs)
        for name in names:
            fs.write_file(name, b"")
        assert contents(open_overlay()) == before | dict.fromkeys(names, b"")


def test_memory_upper_reserves_no_name():
    fs = make_filesystem(vfs.Overlay(vfs.Memory()))
    fs.write_file(JOURNAL_NAME, b"text")
    assert contents(fs) == {JOURNAL_NAME: b"text"}


def test_handle_does_not_copy_up_a_file_that_the_host_replaced(temporary_directory):
    root = plant_on_host(temporary_directory / "box", {"file": b"old", "other": b"new"})
    fs = make_filesystem(vfs.Overlay(vfs.Host(root)))
    with fs.open("file", "rb") as handle:
        (root / "other").rename(root / "file")
        fs.unlink("file")
        handle.chmod(0o600)
        assert (handle.stat().mode & 0o777, handle.read()) == (0o600, b"old")
    assert fs.readdir(".") == []


def test_two_overlays_that_alternate_on_one_upper_lose_no_whiteout(temporary_directory):
    lower = plant(vfs.Memory(), {"dir/first": b"", "dir/the-second": b"", "dir/third": b""})
    upper = plant_on_host(temporary_directory / "upper", {})
    first, second = (make_filesystem(vfs.Overlay(lower, upper=vfs.Host(upper))) for _ in range(2))
    first.unlink("dir/first")
    second.unlink("dir/the-second")
    assert make_filesystem(vfs.Overlay(lower, upper=vfs.Host(upper))).readdir("dir") == ["third"]


def test_same_directory_for_both_layers_raises_value_error(temporary_directory):
    with pytest.raises(ValueError, match="different"):
        vfs.Overlay(
            vfs.ReadOnly(vfs.Host(temporary_directory)), upper=vfs.Host(temporary_directory)
        )
    assert list(temporary_directory.iterdir()) == []

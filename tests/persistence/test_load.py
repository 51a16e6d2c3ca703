"""`load` of ordinary tars, and the archives that it rejects."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import os
import subprocess
import tarfile
from compression import zstd
from functools import partial

import pytest
from support.archives import (
    build_archive,
    build_member,
    load_from_bytes,
    run_tar,
    save_to_bytes,
    snapshot_entries,
)

import vfs
from vfs.testing import DIR, Symlink, contents, plant, plant_on_host

LONG_PATH = "/".join(["long-" * 12] * 3)
TREE = {"a/f": b"f", "a/l": Symlink("f"), "é\udcff": bytes(700), LONG_PATH: b"long", "empty": DIR}
COMPRESSORS = [
    *(pytest.param(module.compress, id=module.__name__) for module in (gzip, bz2, lzma)),
    # With a checksum, as the zstd command writes by default.
    pytest.param(
        partial(zstd.compress, options={zstd.CompressionParameter.checksum_flag: 1}), id="zstd"
    ),
]


def read_tree(backend):
    """Return the contents of `backend` by path."""
    return contents(vfs.FileSystem({"/": backend}))


def build_directory(name, **fields):
    """Return the encoded directory member `name`."""
    return build_member(name, type=tarfile.DIRTYPE, **{"mode": 0o755, **fields})


def build_symlink(name, target, **fields):
    """Return the encoded symlink member `name` with `target`."""
    return build_member(name, type=tarfile.SYMTYPE, linkname=target, **fields)


def build_hard_link(name, target):
    """Return the encoded hard link member `name` with `target`."""
    return build_member(name, type=tarfile.LNKTYPE, linkname=target)


def build_comment(*records):
    """Return pax headers with a comment that holds `records`."""
    return {"comment": "sandbox-vfs " + json.dumps(records)}


def build_root(*records):
    """Return the encoded root member with `records`."""
    return build_directory(".", pax_headers=build_comment(*records))


def build_extension(data, kind=tarfile.XHDTYPE):
    """Return an extended header of type `kind` with the raw `data`."""
    return build_member("pax", data, type=kind)


@pytest.mark.parametrize("tar_format", ["gnu", "oldgnu", "ustar", "pax"])
def test_load_reads_each_tar_format(temporary_directory, tar_format):
    source_directory = plant_on_host(temporary_directory / "box", TREE, {"a/f": 0o751, ".": 0o750})
    os.link(source_directory / "a/f", source_directory / "hard")
    os.utime(source_directory / "a", (5, 1_600_000_000))
    memory = load_from_bytes(
        run_tar("-c", f"--format={tar_format}", "-C", source_directory, "-f", "-", ".")
    )
    assert read_tree(memory) == {**TREE, "hard": b"f"}
    assert [memory.lstat(path).mode & 0o777 for path in ("", "hard")] == [0o750, 0o751]
    assert memory.lstat("a").mtime == 1_600_000_000
    vfs.FileSystem({"/": memory}).append_file("hard", b"!")
    assert memory.read_file("a/f", 9) == b"f"


def test_load_reads_gnu_numbers_and_long_symlink_targets():
    info = tarfile.TarInfo("l")
    info.type, info.linkname, info.uid, info.mtime = tarfile.SYMTYPE, LONG_PATH, 2**31, -5
    memory = load_from_bytes(build_archive(info.tobuf(tarfile.GNU_FORMAT)))
    assert snapshot_entries(memory)["l"][:5] == (
        vfs.Link(LONG_PATH),
        "0o120777",
        2**31,
        0,
        -5 * 10**9,
    )


def test_load_reads_git_archive_output(temporary_directory):
    tree = {name: entry for name, entry in TREE.items() if entry != DIR}
    source_directory = plant_on_host(temporary_directory / "box", tree)
    git = ["git", "-C", source_directory, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for command in ("init", "add .", "commit -m a", "archive --format=tgz HEAD"):
        process = subprocess.run(git + command.split(), env=environment, capture_output=True)
    assert read_tree(load_from_bytes(process.stdout)) == tree


@pytest.mark.parametrize("compress", [bytes, *COMPRESSORS])
def test_compression_is_detected_from_the_content(compress):
    assert read_tree(load_from_bytes(compress(build_archive(build_member("BZh9", b"x"))))) == {
        "BZh9": b"x"
    }
    assert read_tree(load_from_bytes(compress(save_to_bytes(plant(vfs.Memory(), TREE))))) == TREE
    assert read_tree(load_from_bytes(compress(build_archive()))) == {}


def test_parents_are_implicit_and_later_members_take_precedence():
    members = [
        build_member("./a//b/./f", b"old"),
        build_member("a/b/f", b"new"),
        build_hard_link("a/b/f", "./a/b/f"),
    ]
    members += [
        build_symlink("l", "a"),
        build_directory("l"),
        build_member("l/f"),
        build_directory("d"),
        build_member("d", b"d"),
    ]
    memory = load_from_bytes(
        build_archive(*members, build_directory("a", mode=0o700), build_member("old-style/"))
    )
    assert memory.lstat("old-style").is_dir()
    memory.rmdir("old-style")
    assert read_tree(memory) == {"a/b/f": b"new", "l/f": b"", "d": b"d"}
    assert memory.lstat("a").mode == 0o40700
    assert memory.usage() == (4, 6)


def test_absolute_symlink_resolves_into_no_mount():
    backend = load_from_bytes(build_archive(build_symlink("l", "/canary")))
    fs = vfs.FileSystem({"/": plant(vfs.Memory(), {"canary": b"secret"}), "/box": backend})
    with pytest.raises(vfs.PathEscapesAuthorityError):
        fs.read_file("/box/l")


@pytest.mark.parametrize("is_saved_archive", [False, True])
def test_tree_loaded_over_a_lower_gets_baselines_and_whiteouts(is_saved_archive):
    tree = {"d/f": b"old", "d/kept": b"k", "was-dir/s/f": b"", "was-file": b"", "raced": b"old"}
    lower = plant(vfs.Memory(), tree, {"d": 0o700})
    new = {"d/f": b"new", "was-dir": b"file", "was-file/f": b"f", "raced": b"new"}
    data = build_archive(*[build_member(name, content) for name, content in new.items()])
    overlay = load_from_bytes(
        save_to_bytes(plant(vfs.Memory(), new, {"d": 0o700})) if is_saved_archive else data,
        lower=lower,
    )
    assert "d" not in [change.path for change in vfs.diff(overlay)]
    lower.write_file("raced", b"the user's", 0, None)
    with pytest.raises(vfs.ConflictError) as raised:
        vfs.commit(overlay)
    assert raised.value.paths == ("raced",)
    lower.write_file("raced", b"old", 0, None)
    vfs.commit(overlay)
    assert read_tree(lower) == {**new, "d/kept": b"k"}


@pytest.mark.parametrize("compress", [bytes, *COMPRESSORS])
@pytest.mark.parametrize("is_saved_archive", [False, True])
def test_archive_truncated_at_any_length_raises(compress, is_saved_archive):
    data = build_archive(build_member("a", bytes(1024)), build_member("b", b"b"))
    data = compress(
        save_to_bytes(plant(vfs.Memory(), {"a": bytes(1024)})) if is_saved_archive else data
    )
    for length in range(len(data)):
        with pytest.raises(vfs.UnexpectedError, match="truncated"):
            load_from_bytes(data[:length])


def test_bit_flip_in_a_saved_archive_raises_or_leaves_the_tree_unchanged():
    memory = plant(vfs.Memory(), {"f": b"content"})
    data, expected, rejection_count = save_to_bytes(memory), snapshot_entries(memory), 0
    for index in range(len(data)):
        try:
            copy = load_from_bytes(data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :])
        except vfs.FilesystemError:
            rejection_count += 1
        else:
            assert snapshot_entries(copy) == expected
    assert rejection_count > len(data) - 512


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_corrupt_compressed_data_raises(compress):
    data = bytearray(compress(build_archive(build_member("f", bytes(range(256)) * 9))))
    data[len(data) // 2] ^= 0x10
    with pytest.raises(vfs.UnexpectedError, match="corrupt"):
        load_from_bytes(data)


EMPTY_ARCHIVE = save_to_bytes(vfs.Memory())
OVERLAY_VERSION_RECORD = ["version", 1, "overlay"]
INVALID_ARCHIVES = {
    "not a tar": (b"text " * 200, "it is not a tar file"),
    "zip": (b"PK\x03\x04", "the file is zip"),
    "a bad header": (build_member("a") + b"x" + build_member("b")[1:], "wrong checksum"),
    "one end block": (build_member("a") + bytes(512) + build_member("b"), "follows an end block"),
    "two archives": (build_archive(build_member("a")) + build_member("b"), "follows an end block"),
    "no end record": (EMPTY_ARCHIVE[:1536], "last member is missing"),
    "a member after the end record": (
        EMPTY_ARCHIVE[:-1024] + build_member("a"),
        "added after it was saved",
    ),
    "a newer version": (
        build_root(["version", 3, "new", 0]),
        "unsupported: the archive has version 3",
    ),
    "an unknown record": (build_root(OVERLAY_VERSION_RECORD, ["new"]), "record is malformed"),
    "a whiteout with dot-dot": (
        build_root(OVERLAY_VERSION_RECORD, ["mask", "../a"]),
        "not normalized",
    ),
    "a repeated whiteout": (
        build_root(OVERLAY_VERSION_RECORD, ["mask", "a"], ["mask", "a"]),
        "repeated",
    ),
    "nested JSON": (
        build_member("a", pax_headers={"comment": "sandbox-vfs " + "[" * 10**5}),
        "not JSON",
    ),
    "an anchor": (
        build_symlink("l", "a", pax_headers=build_comment(["link", "new", "a"])),
        "symlink's record",
    ),
    "an empty symlink": (build_symlink("l", ""), "symlink's target"),
    "dots": (build_member("a/../b"), "escapes authority: a/../b"),
    "absolute": (build_member("/a"), "escapes authority: /a"),
    "the absolute root": (build_directory("/"), "escapes authority: /"),
    "a hard link with dot-dot": (build_hard_link("a", "../b"), "escapes authority"),
    "a dangling hard link": (build_hard_link("a", "b"), "no earlier file"),
    "a hard link to a directory": (
        build_directory("d") + build_hard_link("a", "d"),
        "no earlier file",
    ),
    "below a symlink": (
        build_directory("d") + build_symlink("l", "d") + build_member("l/f"),
        "not a directory: l",
    ),
    "below a later symlink": (build_member("l/f") + build_symlink("l", "d"), "not a directory: l"),
    "below a file": (build_member("f") + build_member("f/a/b"), "not a directory: f"),
    "a file as the root": (build_member("."), "not a directory"),
    "a long name": (build_member("n" * 256), "exceeds 255 bytes"),
    "a deep path": (build_member("d/" * 300_000 + "f"), "exceeds 4095 bytes"),
    "NUL": (build_member("a", pax_headers={"path": "a\0b"}), "NUL"),
    "a pipe": (build_member("p", type=tarfile.FIFOTYPE), "unsupported: a member is not a file"),
    "a device": (build_member("p", type=tarfile.CHRTYPE), "unsupported: a member is not a file"),
    "GNU sparse": (build_member("s", type=tarfile.GNUTYPE_SPARSE), "sparse"),
    "pax sparse": (build_member("s", pax_headers={"GNU.sparse.realsize": str(2**40)}), "sparse"),
    "a huge file": (build_member("f", size=2**50), "max_bytes is 1073741824: f"),
    "a negative size": (build_member("f", size=-512), "number"),
    "a huge owner": (build_member("f", uid=2**32), "number"),
    "a huge time": (build_member("f", mtime=2**40), "number"),
    "a huge extension": (build_member("pax", type=tarfile.XHDTYPE, size=2**32), "extended header"),
    "a field of no length": (build_extension(b"0 a=b\n") + build_member("a"), "malformed"),
    "a field past its header": (build_extension(b"99 a=b\n") + build_member("a"), "malformed"),
    "an extension without a member": (build_extension(b"6 a=b\n"), "has no member"),
}


@pytest.mark.parametrize("case", INVALID_ARCHIVES)
def test_invalid_archive_error_states_the_cause(case):
    data, message_pattern = INVALID_ARCHIVES[case]
    with pytest.raises(vfs.FilesystemError, match=message_pattern):
        load_from_bytes(build_archive(data), lower=vfs.Memory())


def test_limits_are_exact_and_apply_after_the_load():
    data = build_archive(build_member("a/f", b"1234"), build_hard_link("g", "a/f"))
    memory = load_from_bytes(data, max_bytes=8, max_entries=3)
    with pytest.raises(vfs.QuotaExceededError):
        memory.mkdir("more", None)
    for name, limit in {"max_bytes": 7, "max_entries": 2}.items():
        with pytest.raises(vfs.QuotaExceededError, match=f"{name} is {limit}"):
            load_from_bytes(data, **{name: limit})


class RepeatingStream(io.RawIOBase):
    """A file that repeats `chunk`, and raises after 64 MiB, far more than a rejection needs."""

    def __init__(self, chunk):
        self.chunks = itertools.repeat(chunk, (64 << 20) // len(chunk))
        self.remaining_data = b""

    def read(self, size):
        self.remaining_data = self.remaining_data or next(self.chunks)
        data, self.remaining_data = self.remaining_data[:size], self.remaining_data[size:]
        return data


@pytest.mark.parametrize(
    "chunk",
    [
        bytes(512),
        build_member("again"),
        build_member("again", bytes(50_000)),
        build_extension(b"5012 a=" + bytes(5004) + b"\n", tarfile.XGLTYPE),
        build_extension(b"name" * 1000, tarfile.GNUTYPE_LONGNAME),
    ],
    ids=["zeros", "members", "content", "global headers", "long names"],
)
def test_unbounded_archive_raises_quota_exceeded_error(chunk):
    with pytest.raises(vfs.QuotaExceededError):
        vfs.load(RepeatingStream(chunk * 64), max_bytes=1 << 20)


def test_compression_bomb_is_rejected_before_it_is_read():
    file = io.BytesIO(
        gzip.compress(build_member("f", size=2**32)) + gzip.compress(bytes(2**20)) * 4096
    )
    with pytest.raises(vfs.QuotaExceededError):
        vfs.load(file)
    assert file.tell() < len(file.getvalue()) // 8

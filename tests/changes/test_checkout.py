"""Tests patches and commits for repositories with another hash, line ending or encoding."""

import pytest
from support.repositories import commit_tree, make_repository, run_git

import vfs
from vfs.testing import plant

pytestmark = pytest.mark.programs

TEXT = "$Id$\none\ntwo\nthree\nfour\nfive\n"


@pytest.mark.parametrize("backend_class", [vfs.Git, vfs.Host, vfs.Memory])
def test_binary_patch_applies_in_a_sha256_repository(temporary_directory, backend_class):
    root, tree = temporary_directory, {"changed": b"\0old", "deleted": b"\0"}
    run_git(root, "init", "--quiet", "--template=", "--object-format=sha256")
    commit_tree(root, tree)
    is_memory = backend_class is vfs.Memory
    lower = plant(vfs.Memory(), tree) if is_memory else backend_class(root)
    fs = vfs.FileSystem({"/": vfs.Overlay(lower)})
    earlier = fs.fork()
    fs.write_file("changed", b"\0new")
    fs.write_file("added", b"\0added")
    fs.unlink("deleted")
    options = {"object_format": "sha256"} if is_memory else {}
    patch = vfs.diff(fs).patch(**options)
    assert vfs.diff(fs, since=earlier).patch(**options) == patch
    run_git(root, "apply", "--index", input=patch)
    assert run_git(root, "status", "--short") == b"A  added\nM  changed\nD  deleted\n"
    assert (root / "changed").read_bytes() == b"\0new"


def make_checkout(directory, attributes, *options):
    """Return a clone in `directory`, made with `options`, of text files with `attributes`."""
    source = make_repository(directory / "source", dict.fromkeys(["a.txt", "b.txt"], TEXT.encode()))
    (source / ".gitattributes").write_text(f"*.txt {attributes}\n")
    run_git(source, "add", ".gitattributes")
    run_git(source, "commit", "--quiet", "--message=Attributes")
    run_git(directory, "clone", "--quiet", *options, "source", "checkout")
    return directory / "checkout"


@pytest.mark.parametrize(
    ("attributes", "setting"),
    [
        ("eol=crlf", "core.safecrlf=true"),
        ("text=auto", "core.eol=crlf"),
        ("", "core.autocrlf=true"),
        ("ident", "core.autocrlf=false"),
        ("text working-tree-encoding=UTF-16LE eol=crlf", "core.autocrlf=false"),
    ],
)
def test_commit_writes_what_git_would_check_out(temporary_directory, attributes, setting):
    root = make_checkout(temporary_directory, attributes, "--config", setting)
    overlay = vfs.Overlay(vfs.Git(root))
    fs = vfs.FileSystem({"/": overlay})
    fs.append_file("a.txt", "six\n")
    fs.rename("b.txt", "new é.txt")
    for _ in range(2):
        vfs.commit(overlay, into=vfs.Host(root))
    written = {path: path.read_bytes() for path in root.glob("*.txt")}
    run_git(root, "add", "--all")
    assert run_git(root, "show", ":a.txt", ":new é.txt").decode() == TEXT + "six\n" + TEXT
    for path in written:
        path.unlink()
    run_git(root, "checkout", "--", ".")
    assert {path: path.read_bytes() for path in root.glob("*.txt")} == written
    assert written[root / "a.txt"] != fs.read_file("a.txt")


def test_user_edits_in_a_crlf_checkout_merge_or_conflict(temporary_directory):
    root = make_checkout(temporary_directory, "eol=crlf")
    overlay = vfs.Overlay(vfs.Git(root))
    vfs.FileSystem({"/": overlay}).write_file("a.txt", TEXT.replace("five", "guest"))
    (root / "a.txt").write_text(TEXT.replace("five", "user"), newline="\r\n")
    with pytest.raises(vfs.ConflictError):
        vfs.commit(overlay, into=vfs.Host(root))
    (root / "a.txt").write_text(TEXT.replace("one", "user"), newline="\r\n")
    before = (root / "a.txt").read_bytes()
    changes = vfs.commit(overlay, into=vfs.Host(root))
    assert (root / "a.txt").read_bytes() == before.replace(b"five", b"guest")
    vfs.undo_commit(changes)
    assert (root / "a.txt").read_bytes() == before


def test_commit_runs_no_filter(temporary_directory):
    root = make_checkout(temporary_directory, "filter=marker eol=crlf")
    for direction in ("clean", "smudge"):
        run_git(root, "config", f"filter.marker.{direction}", "touch ran; cat")
    overlay = vfs.Overlay(vfs.Git(root))
    vfs.FileSystem({"/": overlay}).write_file("a.txt", "new\n")
    with pytest.raises(vfs.ConflictError):
        vfs.commit(overlay, into=vfs.Host(root))
    assert not (root / "ran").exists()

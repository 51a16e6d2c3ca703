"""Imports, exports and commits in a repository that uses the real `git-lfs` program."""

import hashlib
import os

import pytest
from support.environment import require_program
from support.guest_git import SharedRepository

import vfs

pytestmark = pytest.mark.programs

TEXT = "one\ntwo\nthree\nfour\nfive\n"
COMMIT = "echo guest > data.bin; git commit -qam guest"


def get_object_path(text, storage="lfs"):
    """Return the path of the LFS object with `text`, in the directory `storage` of `.git`."""
    digest = hashlib.sha256(text.encode()).hexdigest()
    return f".git/{storage}/objects/{digest[:2]}/{digest[2:4]}/{digest}"


@pytest.fixture
def shared(temporary_directory):
    """Return a `SharedRepository` in which LFS tracks data.bin."""
    require_program("git-lfs")
    shared = SharedRepository(temporary_directory / "repo")
    (shared.root / "data.bin").write_text(TEXT)
    shared.run_user(
        "git lfs install --local --skip-repo; echo '*.bin filter=lfs -text' > .gitattributes;"
        "git add .; git commit -qm lfs"
    )
    shared.mount()
    return shared


@pytest.mark.parametrize("storage", ["lfs", "large"])
def test_objects_of_imported_commits_and_stashes_are_imported(shared, storage):
    shared.run_user(
        f"git config lfs.storage {storage}; mv .git/lfs .git/old; mv .git/old .git/{storage}"
    )
    shared.run_guest(
        f"echo dropped > data.bin; git stash -q; git stash drop -q; {COMMIT};"
        "echo stashed > data.bin; git stash -q; git rm -q data.bin; git commit -qm removed"
    )
    refs = {each.source: each.ref for each in vfs.import_commits(shared.overlay)}
    shared.overlay.discard()
    for revision, expected in (refs["main"] + "~", "guest"), (refs["stash@{0}"], "stashed"):
        assert shared.run_user(f"git cat-file --filters {revision}:data.bin") == expected
    assert not (shared.root / get_object_path("dropped\n", storage)).exists()


def test_export_includes_the_objects(shared):
    shared.run_guest(f"{COMMIT}; echo uncommitted > data.bin")
    vfs.export_branch(shared.overlay, shared.root, "topic", message="Topic")
    script = "for ref in topic~ topic; do git cat-file --filters $ref:data.bin; done"
    assert shared.run_user(script).split() == ["guest", "uncommitted"]


def test_corrupt_object_is_rejected(shared):
    shared.run_guest(COMMIT)
    shared.fs.unlink(get_object_path("guest\n"))
    shared.fs.write_file(get_object_path("guest\n"), "other\n")
    before = shared.read_files()
    with pytest.raises(vfs.GitError, match=r"LFS object \w{64} is corrupt"):
        vfs.import_commits(shared.overlay)
    assert shared.read_files() == before


def test_existing_object_is_never_replaced(shared):
    shared.run_guest(COMMIT)
    shared.run_user("echo guest | git lfs clean")
    path = shared.root / get_object_path("guest\n")
    inode = path.stat().st_ino
    assert len(vfs.import_commits(shared.overlay)) == 1
    assert (path.stat().st_ino, os.listdir(path.parent)) == (inode, [path.name])


def test_program_edit_merges_with_an_unseen_edit(shared):
    (shared.root / "data.bin").write_text(TEXT.replace("one", "user"))
    shared.run_guest("sed -i -e s/user/one/ -e s/five/guest/ data.bin")
    assert [change.path for change in vfs.commit(shared.overlay).merged] == ["data.bin"]
    assert (shared.root / "data.bin").read_text() == "user\ntwo\nthree\nfour\nguest\n"


@pytest.mark.parametrize("content", [TEXT, "user\n"])
@pytest.mark.parametrize("method", ["write_file", "append_file", "rename"])
def test_commit_over_a_pointer_replaces_only_its_object(shared, content, method):
    overlay, path = vfs.Overlay(vfs.Git(shared.root)), shared.root / "data.bin"
    getattr(vfs.FileSystem({"/": overlay}), method)("data.bin", "guest")
    path.write_text(content)
    if (content, method) == (TEXT, "write_file"):
        vfs.commit(overlay, into=vfs.Host(shared.root))
        assert path.read_text() == "guest"
    else:
        with pytest.raises(vfs.ConflictError):
            vfs.commit(overlay, into=vfs.Host(shared.root))
        assert path.read_text() == content

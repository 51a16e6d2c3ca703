"""No sequence of calls escapes a host root or a view, or modifies read-only data.

To show that nothing outside is read, a sequence runs on two filesystems that differ only outside
the root or view, and must return the same results on both (noninterference).
"""

import os
import pickle
from stat import S_IFDIR, S_IFREG

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.assertions import Canary
from support.sequences import (
    Guest,
    generate_steps,
    list_existing_paths,
    make_temporary_directory,
    normalize_result,
    scale_examples,
)
from support.stacks import HOST_STACKS, MOUNT, OVERLAY_STACKS, Stack, make_filesystem

import vfs
from vfs.testing import DIR, Symlink, dump, plant, strategies
from vfs.testing.calls import get_error_name
from vfs.testing.trees import list_entries

HOST_BACKED_STACKS = [*HOST_STACKS, "overlay-host", "overlay-into-host"]
FILES = {"file": b"text", "dir/file": b"inner", "dir/sub": DIR, "link": Symlink("dir")}
VIEW = f"{MOUNT}/in"


def make_escaping_symlinks(sibling_name, sibling_path):
    """Return symlinks to the root's sibling `sibling_name`, at the absolute `sibling_path`."""
    return {
        "relative": Symlink(f"../{sibling_name}"),
        "absolute": Symlink(sibling_path),
        "parent": Symlink(".."),
        "chain": Symlink("link/../relative"),
        "dir/relative": Symlink(f"../../{sibling_name}/canary"),
        "dir/absolute": Symlink(f"{sibling_path}/canary"),
        "dir/dangling": Symlink(f"{sibling_path}/missing"),
    }


def make_escaping_paths(root, sibling_name):
    """Return paths from `root` to the canary and its directory, mapped to their file types."""
    directories = ["relative", "absolute", "chain"]
    directories += [f"{prefix}/{sibling_name}" for prefix in ("parent", "..", "link/../..")]
    files = [f"{directory}/canary" for directory in directories]
    files += ["dir/relative", "dir/absolute", "dir/dangling"]
    file_types = dict.fromkeys(directories, S_IFDIR) | dict.fromkeys(files, S_IFREG)
    return {f"{root}/{path}": file_type for path, file_type in file_types.items()}


def make_host_filesystem(stack_name, temporary_directory, tree):
    """Return a filesystem with `tree` whose host root has symlinks and hard links to outside."""
    stack = Stack(stack_name, temporary_directory)
    fs = stack.make_filesystem({**tree, **FILES})
    for path, symlink in make_escaping_symlinks(
        "box-2", str(temporary_directory / "box-2")
    ).items():
        (stack.root / path).parent.mkdir(exist_ok=True)
        (stack.root / path).symlink_to(symlink.text)
    (temporary_directory / "shared").write_bytes(b"shared")
    for path in ("hard", "dir/hard"):
        os.link(temporary_directory / "shared", stack.root / path)
    return fs


def get_host_file_state(path):
    """Return the content, mode, uid and `mtime` of the host file `path`."""
    stats = path.stat()
    return path.read_bytes(), stats.st_mode, stats.st_uid, stats.st_mtime_ns


@pytest.mark.parametrize("stack_name", HOST_BACKED_STACKS)
@scale_examples(0.4)
@given(tree=strategies.trees(max_size=4), sequence=generate_steps())
def test_canary_outside_host_root_is_neither_modified_nor_read(stack_name, tree, sequence):
    with make_temporary_directory() as directory, make_temporary_directory() as control_directory:
        canary = Canary(directory)
        with (
            make_host_filesystem(stack_name, directory, tree) as fs,
            make_host_filesystem(stack_name, control_directory, tree) as control_fs,
        ):
            guest, control_guest = Guest(fs), Guest(control_fs)
            shared_file_state = get_host_file_state(directory / "shared")
            with canary.assert_unchanged():
                for step in sequence:
                    paths = make_escaping_paths(MOUNT, "box-2")
                    paths |= list_existing_paths(control_fs, MOUNT)
                    actual = normalize_result(guest.run_step(step, paths))
                    assert actual == normalize_result(control_guest.run_step(step, paths))
            assert get_host_file_state(directory / "shared") == shared_file_state
            assert list_existing_paths(fs, MOUNT) == list_existing_paths(control_fs, MOUNT)


@pytest.mark.parametrize("stack_name", HOST_BACKED_STACKS)
@scale_examples(0.2)
@given(tree=strategies.trees(max_size=4), sequence=generate_steps())
def test_no_error_or_result_leaks_host_path(stack_name, tree, sequence):
    with (
        make_temporary_directory() as temporary_directory,
        make_host_filesystem(stack_name, temporary_directory, tree) as fs,
    ):
        guest = Guest(fs)
        for step in sequence:
            paths = make_escaping_paths(MOUNT, "box-2") | list_existing_paths(fs, MOUNT)
            result = guest.run_step(step, paths)
            exposed_values = [result]
            if get_error_name(result):
                assert isinstance(result, vfs.FilesystemError)
                assert result.__cause__ is result.__context__ is None
                exposed_values += [str(result), result.args, vars(result), pickle.dumps(result)]
                exposed_values += [result.filename, result.filename2, result.strerror]
            assert "vfs-test-" not in repr(exposed_values)


def make_view_filesystem(stack, inside_tree, outside_tree):
    """Return a filesystem on `stack` with `inside_tree` in `VIEW` and `outside_tree` outside it.

    `VIEW` also contains escaping symlinks and a mount.
    """
    inside_tree = {**inside_tree, **FILES, **make_escaping_symlinks("in-2", f"{VIEW}-2")}
    tree = {f"in/{path}": entry for path, entry in inside_tree.items()}
    absolute_symlinks = {
        path: entry
        for path, entry in tree.items()
        if isinstance(entry, Symlink) and entry.text.startswith("/")
    }
    tree |= outside_tree
    fs = stack.make_filesystem(
        {path: entry for path, entry in tree.items() if path not in absolute_symlinks}
    )
    fs.mounts.mount(f"{VIEW}/mount", plant(vfs.Memory(), {"absolute": Symlink(f"{VIEW}-2")}))
    fs.mounts.mount(f"{VIEW}-3", plant(vfs.Memory(), outside_tree))
    for path, symlink in absolute_symlinks.items():
        fs.symlink(symlink.text, path)
    return fs


def dump_outside_view(fs):
    """Return the part of `dump(fs)` that is outside `VIEW`."""
    return {
        path: state for path, state in dump(fs).items() if not f"/{path}/".startswith(f"{VIEW}/")
    }


@pytest.mark.parametrize("stack_name", ["memory", "host-walk", "overlay-memory"])
@scale_examples(0.4)
@given(tree=strategies.trees(max_size=4), sequence=generate_steps())
def test_view_neither_modifies_nor_reads_outside_entries(stack_name, tree, sequence):
    outside_tree = {"canary": b"secret", "in-2/canary": b"secret", "in-2/back": Symlink("../in")}
    files = [f"{VIEW}-2/canary", f"{VIEW}-2/back/file", f"{VIEW}-3/canary"]
    files += [f"{VIEW}/mount/absolute", f"{MOUNT}/canary"]
    escaping_paths = dict.fromkeys(files, S_IFREG) | make_escaping_paths(VIEW, "in-2")
    with make_temporary_directory() as temporary_directory:
        stack = Stack(stack_name, temporary_directory)
        with (
            make_view_filesystem(stack, tree, outside_tree) as fs,
            make_view_filesystem(stack, tree, {}) as control_fs,
        ):
            guest, control_guest = Guest(fs.within(VIEW)), Guest(control_fs.within(VIEW))
            before = dump_outside_view(fs)
            for step in sequence:
                paths = escaping_paths | list_existing_paths(control_guest.fs, VIEW)
                actual = normalize_result(guest.run_step(step, paths))
                assert actual == normalize_result(control_guest.run_step(step, paths))
            assert dump_outside_view(fs) == before


def dump_with_ctimes(backend):
    """Return the `dump` of `backend` and the `ctime` of each entry."""
    fs = make_filesystem(backend)
    return dump(fs, MOUNT), [stats.ctime_ns for _, stats, _ in list_entries(fs, MOUNT)]


@pytest.mark.parametrize("stack_name", ["memory", "host-walk", "overlay-host"])
@scale_examples(0.3)
@given(data=st.data(), tree=strategies.trees(), sequence=generate_steps())
def test_backend_wrapped_in_read_only_is_never_modified(stack_name, data, tree, sequence):
    with make_temporary_directory() as temporary_directory:
        inner = Stack(stack_name, temporary_directory).make_backend(
            {**tree, **FILES}, data.draw(strategies.modes_of(tree))
        )
        before = dump_with_ctimes(inner)
        with make_filesystem(vfs.ReadOnly(inner)) as fs:
            # A symlink in a writable mount is another path to the read-only file.
            fs.symlink(f"{MOUNT}/file", "/alias")
            guest, paths = Guest(fs), list_existing_paths(fs, MOUNT) | {"/alias": S_IFREG}
            for step in sequence:
                guest.run_step(step, paths)
        assert dump_with_ctimes(inner) == before


@pytest.mark.parametrize("stack_name", OVERLAY_STACKS)
@scale_examples(0.4)
@given(data=st.data(), tree=strategies.trees(), sequence=generate_steps())
def test_overlay_lower_is_never_modified(stack_name, data, tree, sequence):
    with make_temporary_directory() as temporary_directory:
        stack = Stack(stack_name, temporary_directory)
        with stack.make_filesystem({**tree, **FILES}, data.draw(strategies.modes_of(tree))) as fs:
            before, guest = dump_with_ctimes(stack.base), Guest(fs)
            for step in sequence:
                guest.run_step(step, list_existing_paths(fs, MOUNT))
        assert dump_with_ctimes(stack.base) == before

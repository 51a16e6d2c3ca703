"""Mount selection, the fast path and the caches agree with a naive reference resolver."""

import errno
import itertools
import stat
from random import Random

from hypothesis import event, given
from hypothesis import strategies as st
from support.sequences import Guest, generate_sequences, normalize_result, scale_examples

import vfs
from vfs.testing import DIR, Symlink, calls, plant, strategies
from vfs.testing.calls import Call, get_error_name

NAMES = ["a", "b", "ab"]
PATHS = [
    "/" + "/".join(components)
    for depth in (1, 2, 3)
    for components in itertools.product(NAMES, repeat=depth)
]
TREE = {
    "a/a/a": b"deep",
    "a/a/b": DIR,
    "a/b": Symlink("a"),
    "a/ab": b"file",
    "b": Symlink("a"),
    "ab/a": Symlink("../../a"),
    "ab/b": Symlink("../a/a"),
    "ab/ab": Symlink("/b"),
}
SYNTHETIC_DIRECTORY = vfs.Stats(stat.S_IFDIR | 0o555, ino=1)


def find_longest_prefix(mounts, path):
    """Return the mount point and the relative path for the normalized `path`, or None."""
    components = [component for component in path.split("/") if component]
    for count in range(len(components), -1, -1):
        if (prefix := "/" + "/".join(components[:count])) in mounts:
            return prefix, "/".join(components[count:])
    return None


@given(data=st.data(), tables=st.lists(strategies.mount_tables(), min_size=2, max_size=3))
def test_mount_selection_uses_longest_prefix_of_whole_components(data, tables):
    prefixes = [mount_point.rstrip("/") for table in tables for mount_point in table]
    suffixes = ["", "b", "-2", "/a", "/" + data.draw(strategies.clean_paths())]
    paths = sorted(
        {"/" + (prefix + suffix).lstrip("/") for prefix in prefixes for suffix in suffixes}
    )
    fs = vfs.FileSystem()
    for table in tables:
        backends = {mount_point: vfs.Memory() for mount_point in table}
        for mount_point in set(fs.mounts) - set(table):
            fs.mounts.unmount(mount_point)
        for mount_point in table:
            fs.mounts.mount(mount_point, backends[mount_point])
        for path in paths:
            if any(len(component) > 255 for component in path.split("/")):
                continue
            expected = find_longest_prefix(table, path)
            actual = Call("mounts.resolve", (path,)).capture_result(fs)
            assert actual == expected if expected else get_error_name(actual) == "ENOENT"
            if any(
                path.startswith(mount_point) and not find_longest_prefix([mount_point], path)
                for mount_point in table
            ):
                event("a mount point is only a string prefix")
            if expected:
                # A directory created directly in the backend is visible only through its mount.
                mount_point, relative_path = expected
                backend_fs = vfs.FileSystem({"/": backends[mount_point]})
                backend_fs.mkdir(f"/{relative_path}/marker", recursive=True)
                assert fs.exists(f"{path}/marker".replace("//", "/"))


def is_mount_point_or_ancestor(mounts, path):
    """Return whether `path` is the root, a mount point in `mounts`, or an ancestor of one."""
    return any(f"{mount_point}/".startswith(f"{path}/") for mount_point in ["", *mounts])


def lstat_resolved_path(mounts, path):
    """Return the `Stats` of `path` in `mounts`. Its parent directory must be resolved."""
    stats = None
    if match := find_longest_prefix(mounts, path):
        try:
            stats = mounts[match[0]].lstat(match[1])
        except vfs.LinkFound, NotADirectoryError:
            pass  # A synthetic directory shadows the symlink or file.
    if is_mount_point_or_ancestor(mounts, path) and not (stats and stats.is_dir()):
        return SYNTHETIC_DIRECTORY
    if stats is None:
        raise OSError(errno.ENOENT, path)
    return stats


def stat_by_components(mounts, path, follow):
    """Return the `Stats` of `path` in `mounts`, resolved by component and without caches."""
    current_path, symlink_count = "", 0
    queue = [(component, False) for component in path.split("/")]
    while queue:
        component, is_confined_to_mount = queue.pop(0)
        if component == "" or (component == "." and any(later for later, _ in queue)):
            continue
        if component in (".", ".."):
            stats = lstat_resolved_path(mounts, current_path)
            if not stats.mode & stat.S_IXUSR:
                raise OSError(errno.EACCES, current_path)
            if component == "..":
                is_mount_root = current_path in mounts or stats is SYNTHETIC_DIRECTORY
                if not current_path or (is_confined_to_mount and is_mount_root):
                    raise vfs.PathEscapesAuthorityError(path)
                current_path = current_path.rpartition("/")[0]
            continue
        child_path = f"{current_path}/{component}"
        if is_mount_point_or_ancestor(mounts, child_path):
            stats = SYNTHETIC_DIRECTORY
        else:
            stats = lstat_resolved_path(mounts, child_path)
        if stats.is_symlink() and (queue or follow):
            symlink_count += 1
            if symlink_count > 40:
                raise OSError(errno.ELOOP, path)
            mount_point, relative_path = find_longest_prefix(mounts, child_path)
            target = mounts[mount_point].readlink(relative_path)
            anchors = {"directory": current_path, "mount": mount_point.rstrip("/"), "root": ""}
            current_path = anchors[target.anchor]
            queue[:0] = [(name, target.anchor != "root") for name in target.text.split("/")]
        elif queue and not stats.is_dir():
            raise OSError(errno.ENOTDIR, child_path)
        else:
            current_path = child_path
    return lstat_resolved_path(mounts, current_path)


def capture_lookup(function, *arguments):
    """Return the mode and inode number from `function(*arguments)`, or the name of its error.

    ENAMETOOLONG counts as ELOOP, because expanding a symlink loop can exceed the path limit first.
    """
    try:
        stats = function(*arguments)
    except OSError as error:
        return get_error_name(error).replace("ENAMETOOLONG", "ELOOP")
    return stats.mode, stats.ino


def make_invalidating_calls(seed):
    """Return calls that change how many of `PATHS` resolve."""
    choose_value = Random(seed).choice
    path, other_path = choose_value(PATHS[:3] * 2 + PATHS[:12]), choose_value(PATHS[:12])
    target = choose_value([*NAMES, "../a", "../ab", "a/b", "/a", "/ab/b", ".", ".."])
    removal = Call("rm", (path,), (("recursive", True),))
    return choose_value(
        [
            [Call("rename", (path, other_path))],
            [Call("chmod", (path, 0o600)), Call("chmod", (other_path, 0o755))],
            [removal, Call("mkdir", (f"{path}/a",), (("recursive", True),))],
            [removal, Call("raw.symlink", (target, path))],
            [Call("mount", (choose_value(["/", path, other_path]),))],
            [Call("unmount", (choose_value([0, 0, 1]),))],
            [Call("fork"), Call("write_file", (f"{path}/b", b"after"))],
        ]
    )


def make_write_calls(seed):
    """Return a list of one random write call."""
    return [calls.make_write_call(seed)]


def make_cold_filesystem(mounts):
    """Return a filesystem with empty caches over forks of the backends in `mounts`."""
    fs = vfs.FileSystem()
    fs.mounts.unmount("/")
    for mount_point, backend in mounts.items():
        fs.mounts.mount(mount_point, backend.fork())
    return fs


def list_boundary_paths(mount_point):
    """Return a sibling of `mount_point`, `mount_point` itself, and the symlink that escapes it."""
    return [f"{mount_point}-2", mount_point, f"{mount_point}/ab/a"]


def apply_call(call, warm_fs, cold_fs):
    """Apply `call` to `warm_fs` and `cold_fs`, and assert that the results are equal."""
    if call.name == "mount":
        for fs in (warm_fs, cold_fs):
            fs.mounts.mount(*call.arguments, plant(vfs.Memory(), TREE))
    elif call.name == "unmount":
        for mount_point in list(warm_fs.mounts)[::-1][call.arguments[0] :][:1]:
            for fs in (warm_fs, cold_fs):
                fs.mounts.unmount(mount_point)
    elif call.name == "fork":
        make_cold_filesystem(warm_fs.mounts)  # After a fork, writes copy the cached inodes.
    else:
        actual = normalize_result(Guest(warm_fs).run_step(call, PATHS))
        assert actual == normalize_result(Guest(cold_fs).run_step(call, PATHS))


@scale_examples(0.8)
@given(
    path_pairs=st.lists(
        st.tuples(st.sampled_from(PATHS), strategies.paths()), min_size=2, max_size=3
    ),
    sequence=generate_sequences([*[make_invalidating_calls] * 3, make_write_calls], 8),
    shuffled_paths=st.permutations(PATHS),
)
def test_lookup_with_warm_caches_matches_reference_resolver(path_pairs, sequence, shuffled_paths):
    warm_fs, cold_fs = (vfs.FileSystem({"/": plant(vfs.Memory(), TREE)}) for _ in range(2))
    view, paths = warm_fs.at("/a"), [*shuffled_paths[:10], *map("/".join, path_pairs)]
    for step in [(), *sequence]:
        for call in step:
            cold_fs = make_cold_filesystem(cold_fs.mounts)
            apply_call(call, warm_fs, cold_fs)
        cold_fs = make_cold_filesystem(cold_fs.mounts)
        mounts = dict(make_cold_filesystem(cold_fs.mounts).mounts)
        for path in itertools.chain(paths, *map(list_boundary_paths, mounts)):
            for name in ("lstat", "stat"):
                expected = capture_lookup(stat_by_components, mounts, path, name == "stat")
                event(f"lookup: {expected if isinstance(expected, str) else 'succeeded'}")
                assert capture_lookup(getattr(warm_fs, name), path) == expected, (name, path)
            if path.startswith("/a/") and path[3] != "/":
                assert capture_lookup(view.stat, path[3:]) == expected, path
            if expected != "ELOOP":  # Expanding 40 symlinks is slow, and `stat` has tested it.
                for call in (Call("read_file", (path,)), Call("readdir", (path,))):
                    cold_view = cold_fs.at("/")
                    actual = normalize_result(call.capture_result(warm_fs))
                    assert actual == normalize_result(call.capture_result(cold_view)), call

"""Rolling the mounts of a filesystem back to those of a fork, in place."""

from errno import EPERM

from vfs._util.locks import acquire_all, release_all
from vfs._util.paths import is_within
from vfs.core.backend import Backend, Forks
from vfs.core.context import ResolutionContext
from vfs.errors import PermissionDeniedError, raise_typed

# A mount path, a backend in that mount's stack, and the fork that it is restored from.
type _Pair = tuple[str, Backend, Backend]


def check_checkpoint(context: ResolutionContext, checkpoint: ResolutionContext) -> None:
    """Raise unless `checkpoint` can restore `context` without a change outside its root."""
    tree, root = context.mounts, context.root
    if checkpoint.mounts is tree or checkpoint.mounts.lineage is not tree.lineage:
        raise ValueError("checkpoint is not a fork of this filesystem: create one with fork()")
    if not is_within(root, checkpoint.root):
        raise ValueError(f"checkpoint is confined to {checkpoint.root}, so it lacks {root or '/'}")
    mounts = tree.list_reachable_mounts(root)
    if root != tree.fork_root and not all([is_within(mount.prefix, root) for mount in mounts]):
        raise PermissionDeniedError(root, "", EPERM)


def restore_mounts(
    context: ResolutionContext, checkpoint: ResolutionContext, is_confined: bool
) -> None:
    """Give the mounts of `context` the state of those of `checkpoint`, or change nothing.

    If `is_confined` is true, raise `PermissionDeniedError` instead of changing the mount table.
    """
    tree, root = context.mounts, context.root
    # A private fork, so that the checkpoint is neither locked nor changed below.
    snapshot_mounts = checkpoint.mounts.fork(root).list_reachable_mounts(root)
    snapshots = {mount.prefix: mount.backend for mount in snapshot_mounts}
    pairs: list[_Pair] = []
    forks = Forks()
    snapshots_by_id: dict[int, Backend] = {}
    stale_prefixes: set[str] = set()
    for mount in tree.list_reachable_mounts(root):
        snapshot = snapshots.get(mount.prefix)
        mount_pairs = (
            None if snapshot is None else _pair_stacks(mount.prefix, mount.backend, snapshot)
        )
        if mount_pairs is not None and _register_pairs(mount_pairs, snapshots_by_id, forks):
            pairs += mount_pairs
            del snapshots[mount.prefix]
        else:
            stale_prefixes.add(mount.prefix)
    if is_confined and (stale_prefixes or snapshots):
        raise PermissionDeniedError(min(stale_prefixes | set(snapshots)) or "/", "", EPERM)
    # `forks` maps a snapshot to the backend that is restored from it, so shared parts stay shared.
    new_backends = {
        prefix: forks.get_or_fork(backend, False) for prefix, backend in snapshots.items()
    }
    _restore_pairs(pairs)
    for prefix, backend in new_backends.items():
        tree.add_mount(prefix, backend)
    for prefix in stale_prefixes - set(new_backends):
        tree.remove_mount(prefix)


def _pair_stacks(prefix: str, backend: Backend, snapshot: Backend) -> list[_Pair] | None:
    """Pair each part of `backend`, mounted at `prefix`, with the same part of `snapshot`.

    Omit the parts that both share. Return None if a part is not a fork of its counterpart.
    """
    pairs: list[_Pair] = []
    stack = [(backend, snapshot)]
    while stack:
        part, snapshot_part = stack.pop()
        if part is not snapshot_part:
            if not part.is_fork_of(snapshot_part):
                return None
            pairs.append((prefix or "/", part, snapshot_part))
            stack += list(zip(part.parts(), snapshot_part.parts(), strict=True))
    return pairs


def _register_pairs(pairs: list[_Pair], snapshots_by_id: dict[int, Backend], forks: Forks) -> bool:
    """Add `pairs` to `snapshots_by_id` and to its inverse, `forks`, and return True.

    Add nothing and return False if either already has a different counterpart for a backend.
    """
    for _, backend, snapshot in pairs:
        if snapshots_by_id.get(id(backend), snapshot) is not snapshot:
            return False
        if (forks.find_fork(snapshot) or backend) is not backend:
            return False
    for _, backend, snapshot in pairs:
        snapshots_by_id[id(backend)] = snapshot
        forks.set_fork(snapshot, backend)
    return True


def _restore_pairs(pairs: list[_Pair]) -> None:
    """Lock the backends of `pairs`, check all of them, and then restore each from its snapshot."""
    locks = list({id(lock): lock for pair in pairs for lock in pair[1].list_locks()}.values())
    acquire_all(locks)
    try:
        for mount_path, backend, snapshot in pairs:
            try:
                backend.check_restore(snapshot)
            except OSError as error:
                raise_typed(error, mount_path)
        for _, backend, snapshot in pairs:
            backend.apply_restore(snapshot)
    finally:
        release_all(locks)

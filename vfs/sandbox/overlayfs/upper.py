"""Find what has changed in the kernel's upper directory since it was last synchronized."""

import os
from collections.abc import Iterable
from contextlib import suppress
from stat import S_IFREG, S_ISDIR, S_ISREG

from vfs._util.paths import basename, dirname, join
from vfs.sandbox.overlayfs.inotify import DirectoryWatcher
from vfs.sandbox.overlayfs.tree import (
    OPAQUE_ATTRIBUTE,
    ConfinedTree,
    Signature,
    get_signature,
    is_vanished,
)


class UpperIndex:
    """The signature that each entry of the upper `tree` had when it was last synchronized.

    `pending` has the names, by directory, that may have changed since then.
    """

    def __init__(self, tree: ConfinedTree) -> None:
        self.tree = tree
        self.pending: dict[str, set[str]] = {}
        self.needs_rescan = True
        self._unverified: dict[str, set[str]] = {}
        self._watcher: DirectoryWatcher | None = None
        self._signatures: dict[str, dict[str, Signature]] = {"": {}}
        self._paths_by_inode: dict[int, str] = {}
        self._hard_links: dict[int, set[str]] = {}
        self._unlinked_inodes: set[int] = set()  # Those of `_hard_links` that have lost a name.

    def close(self) -> None:
        """Stop watching, and close the tree."""
        if self._watcher is not None:
            self._watcher.close()
        self.tree.close()

    def start_watching(self) -> list[int]:
        """Use inotify from the next rescan on. Until then, every synchronization is a rescan.

        Return the descriptors that this call has opened.
        """
        if self._watcher is not None:
            return []
        self._watcher = DirectoryWatcher()
        self.needs_rescan = True
        return [self._watcher.fd] if self._watcher.fd >= 0 else []

    def add_watch(self, directory_fd: int, path: str) -> None:
        """Watch the directory `path`, which is open as `directory_fd`. Do so before listing it."""
        if self._watcher is not None:
            self._watcher.add_watch(directory_fd, path)

    def read_events(self) -> None:
        """Add the reported changes to `pending`."""
        changes, needs_rescan = self._watcher.read_changes() if self._watcher else ({}, True)
        self.needs_rescan |= needs_rescan
        for directory, names in changes.items():
            self.pending.setdefault(directory, set()).update(names)

    def has_pending(self) -> bool:
        """Return whether the next import has anything to look at."""
        return self.needs_rescan or bool(self.pending)

    def add_pending(self, path: str) -> None:
        """Have the next import look at `path`."""
        self.pending.setdefault(dirname(path), set()).add(basename(path))

    def add_written_files(self, paths: Iterable[str]) -> None:
        """Add to `pending` those of `paths` that differ from their recorded signatures.

        Inotify reports no write through a descriptor whose name was unlinked, even if the file has
        another name.
        """
        names_by_directory: dict[str, list[str]] = {}
        for path in paths:
            directory, _, name = path.rpartition("/")
            names_by_directory.setdefault(directory, []).append(name)
        for directory, names in names_by_directory.items():
            entries = self._signatures.get(directory, {})
            with suppress(OSError), self.tree.open_directory(directory) as fd:
                for name in names:
                    try:
                        if get_signature(os.lstat(name, dir_fd=fd)) != entries.get(name):
                            self.add_pending(join(directory, name))
                    except FileNotFoundError:  # Its removal has an event.
                        continue
        self.tree.restore_modes()

    def invalidate_directory(self, path: str) -> None:
        """Have the next import treat the directory `path` as replaced, even if it is the same."""
        if (signature := self.get_signature(path)) is not None:
            self._signatures[dirname(path)][basename(path)] = (0, *signature[1:])
            self.add_pending(path)

    def invalidate_entry(self, path: str) -> None:
        """Have the next import treat whatever is at `path` as a program's change."""
        if self.get_signature(path) is not None and path in self._signatures:
            self.invalidate_directory(path)
        elif (entries := self._signatures.get(dirname(path))) is not None:
            self.forget_path(path)
            entries[basename(path)] = 0, S_IFREG, -1, 0, 0
            self.add_pending(path)

    def drop_unchanged(self) -> None:
        """Read the events of an export, and drop those whose entry has its recorded signature."""
        earlier, self.pending, self._unverified = self.pending, self._unverified, {}
        self.read_events()
        if self.needs_rescan:  # It compares every signature.
            self.pending.clear()
        for directory, names in self.pending.items():
            for name in names:
                path = join(directory, name)
                if self.has_changed(path):
                    earlier.setdefault(directory, set()).add(name)
        self.pending = earlier

    def has_changed(self, path: str) -> bool:
        """Return whether the entry at `path` differs from its recorded signature."""
        stat = self.tree.lstat(path)
        return (stat and get_signature(stat)) != self.get_signature(path)

    def has_new_content(self, path: str) -> bool:
        """Return whether `path` is a file that was created or written since it was recorded."""
        stat, signature = self.tree.lstat(path), self.get_signature(path)
        if stat is None or not S_ISREG(stat.st_mode):
            return False
        # The ctime is ignored, because replacing another hard link changes it.
        return signature is None or signature[:4] != get_signature(stat)[:4]

    def get_entries(self, directory: str) -> dict[str, Signature] | None:
        """Return the signatures in `directory` by name, or None if it is not recorded."""
        return self._signatures.get(directory)

    def get_signature(self, path: str) -> Signature | None:
        """Return the recorded signature of `path`, or None if it has none."""
        return self._signatures.get(dirname(path), {}).get(basename(path))

    def record_entry(self, directory: str, name: str, stat: os.stat_result) -> None:
        """Record `stat` for `name` in the recorded `directory`."""
        path = f"{directory}/{name}" if directory else name
        self._signatures[directory][name] = get_signature(stat)
        if S_ISREG(stat.st_mode):
            if stat.st_nlink > 1:
                other_path = self._paths_by_inode.get(stat.st_ino, path)
                self._hard_links.setdefault(stat.st_ino, set()).update((path, other_path))
            self._paths_by_inode[stat.st_ino] = path
        elif S_ISDIR(stat.st_mode):
            self._signatures.setdefault(path, {})

    def record_path(self, path: str) -> None:
        """Record the current state of `path`, which an export has written, and of new ancestors."""
        missing_paths = [path]
        while dirname(missing_paths[-1]) not in self._signatures:
            missing_paths.append(dirname(missing_paths[-1]))
        for each_path in reversed(missing_paths):
            stat, signature = self.tree.lstat(each_path), self.get_signature(each_path)
            if signature is not None and (stat is None or get_signature(stat)[0] != signature[0]):
                self.forget_path(each_path)
            if stat is None or dirname(each_path) not in self._signatures:
                return
            if S_ISDIR(stat.st_mode) and each_path not in self._signatures:
                with self.tree.open_directory(each_path) as fd:
                    self.add_watch(fd, each_path)
                    # A program may have written here before the watch existed.
                    self._unverified.setdefault(each_path, set()).update(os.listdir(fd))
            self.record_entry(dirname(each_path), basename(each_path), stat)

    def forget_path(self, path: str) -> None:
        """Drop the signatures at and below `path`."""
        signature = self._signatures.get(dirname(path), {}).pop(basename(path), None)
        stack = [] if signature is None else [(path, signature)]
        while stack:
            path, (inode, *_) = stack.pop()
            if self._paths_by_inode.get(inode) == path:
                del self._paths_by_inode[inode]
            if inode in self._hard_links:
                self._hard_links[inode].discard(path)
                self._unlinked_inodes.add(inode)
                if not self._hard_links[inode]:
                    del self._hard_links[inode]
            entries = self._signatures.pop(path, {})
            stack += [(join(path, name), signature) for name, signature in entries.items()]

    def list_hard_links(self, inodes: set[int]) -> list[str]:
        """Return the recorded paths of those of `inodes` that have several."""
        return [
            path for inode in inodes & self._hard_links.keys() for path in self._hard_links[inode]
        ]

    def take_remaining_links(self) -> list[str]:
        """Return the written files that have lost another of their names since the last call."""
        inodes, self._unlinked_inodes = self._unlinked_inodes, set()
        return list(filter(self.has_new_content, self.list_hard_links(inodes)))

    def is_opaque(self, path: str) -> bool:
        """Return whether `path` is a directory that hides the lower's."""
        try:
            with self.tree.open_directory(path) as fd:
                return is_opaque_directory(fd)
        except OSError as error:
            if is_vanished(error):
                return False
            raise


def is_copied_up(fd: int) -> bool:
    """Return whether the upper's file `fd` began as a copy of a lower one."""
    with suppress(OSError):
        return "user.overlay.origin" in os.listxattr(fd)
    return True


def is_opaque_directory(directory_fd: int) -> bool:
    """Return whether the upper's directory `directory_fd` hides the lower's."""
    with suppress(OSError):
        return os.getxattr(directory_fd, OPAQUE_ATTRIBUTE) == b"y"
    return False

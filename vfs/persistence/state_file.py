"""The SQLite file of `--state`, which stores mounts' changes for concurrent commands."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from threading import RLock
from typing import Any, Final

from vfs.backends.memory.backend import Memory
from vfs.backends.overlay.backend import Overlay
from vfs.errors import BusyError, FilesystemError
from vfs.persistence.state_blocks import BlockStore
from vfs.persistence.state_database import Database
from vfs.persistence.state_merge import MountMerger
from vfs.persistence.state_mount import MountUpdate, StoredMount
from vfs.persistence.state_records import MountRecords
from vfs.persistence.state_schema import prepare_schema, read_version

_SELECT_USED_MOUNTS: Final = """
    SELECT mount, EXISTS (SELECT 1 FROM records WHERE mount = known.mount AND kind = 'epoch')
    FROM (SELECT DISTINCT mount FROM records) AS known
    WHERE EXISTS (SELECT 1 FROM records WHERE mount = known.mount AND kind = 'mask')
       OR EXISTS (SELECT 1 FROM records WHERE mount = known.mount AND kind = 'entry' AND path > x'')
"""


class StateFile:
    """Opens or creates the state file at `path`, and synchronizes the attached mounts with it.

    A failure raises a `FilesystemError` and leaves the file as it was. `notices` has the messages
    of the store at the end of `detached`.
    """

    def __init__(self, path: str) -> None:
        self.notices: list[str] = []
        self._lock = RLock()
        self._mounts: dict[str, StoredMount] = {}
        self._directories: dict[str, str] = {}
        self._allow_moved = False
        # The sequence number at which the mounts' snapshots equal the file, if there is one.
        self._synchronized_sequence: int | None = None
        self._is_in_transaction = False
        self._has_detached_changes = False
        self._database = Database(path)
        self._blocks = BlockStore(self._database)
        try:
            with self._database.translate_errors():
                prepare_schema(self._database)
        except BaseException:
            self._database.close()
            raise

    def get_setting(self, name: str) -> Any:
        """Return the JSON value of the setting `name`, or None if it is not set."""
        with self._lock, self._database.translate_errors():
            value = self._database.query_value("SELECT value FROM settings WHERE name = ?", name)
            return None if value is None else json.loads(value)

    def set_setting(self, name: str, value: object) -> None:
        """Set `name` to the JSON `value`, or remove it if None, in the open transaction if any."""
        with self._lock, self._database.translate_errors():
            if value is None:
                self._database.execute("DELETE FROM settings WHERE name = ?", name)
            elif value != self.get_setting(name):
                statement = "REPLACE INTO settings VALUES (?, ?)"
                self._database.execute(statement, name, json.dumps(value))

    def attach(
        self,
        backends: Mapping[str, Overlay | Memory],
        directories: Mapping[str, str],
        allow_moved: bool,
    ) -> None:
        """Select the `backends` to synchronize, by mount path. An upper must be a `Memory`.

        They must include every mount that has stored changes. `directories` has the host directory
        below each overlay, which must be the recorded one unless `allow_moved` is true.
        """
        with self._lock, self._database.transaction(), self._database.translate_errors():
            self._mounts = {path: StoredMount(backend) for path, backend in backends.items()}
            self._directories, self._allow_moved = dict(directories), allow_moved
            self._synchronized_sequence = None
            self._check_mounts()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Lock the file, load others' changes, run the block, and store even if it raises."""
        with self._lock:
            if self._has_detached_changes:  # loading would drop them
                self.notices += self.store()
            with ExitStack() as stack:
                stack.enter_context(self._write_on_exit([]))
                self._load_mounts()
                try:
                    yield
                finally:
                    try:
                        stack.close()  # stores, because it does not pass on the block's exception
                    except BaseException:
                        self._synchronized_sequence = None  # the next load drops the changes
                        raise

    @contextmanager
    def detached(self) -> Iterator[None]:
        """Load, run the block without holding a lock, and store its changes even if it raises.

        The loaded content stays readable until `close`, whatever other processes do to it.
        """
        with self._lock:
            with self.transaction():
                self._database.set_pin(self._blocks.sequence)
            self._has_detached_changes = True
        try:
            yield
        finally:
            while self._has_detached_changes:
                with self._lock, suppress(BusyError):  # a timeout would lose the changes
                    self.notices = self.store()
                    self._has_detached_changes = False

    def store(self) -> list[str]:
        """Durably store the changes so far. Return messages about paths that others changed too.

        Any thread may call this inside `detached`. After a failure, the next call tries again.
        """
        notices: list[str] = []
        with self._lock, self._write_on_exit(notices):
            pass
        return notices

    def is_empty(self) -> bool:
        """Return whether no mount has an entry other than its root, or a whiteout."""
        with self._lock, self._database.translate_errors():
            if not self._is_in_transaction and self._database.execute(_SELECT_USED_MOUNTS):
                return False
            has_unstored_changes = self._is_in_transaction or self._has_detached_changes
            return not has_unstored_changes or all(map(StoredMount.is_empty, self._mounts.values()))

    def close(self) -> None:
        """Erase the content that was kept only for this process, and close the file."""
        database = self._database
        with self._lock, ExitStack() as stack:
            stack.callback(database.close)
            if database.pinned_sequence is not None:
                # After a failure, the next transaction of any process erases it.
                with suppress(FilesystemError), database.translate_errors():
                    database.set_pin(None)
                    if database.execute("SELECT 1 FROM garbage LIMIT 1"):
                        with database.transaction():
                            self._blocks.erase_garbage()

    @contextmanager
    def _write_on_exit(self, notices: list[str]) -> Iterator[None]:
        """Lock the file, and store the mounts' changes unless the block raises.

        Append the messages about paths that other processes changed too to `notices`.
        """
        if self._is_in_transaction:
            raise RuntimeError("a transaction on the state file is already open")
        try:
            self._is_in_transaction = True
            with self._database.transaction():
                with self._database.translate_errors():
                    self._blocks.begin_transaction()
                first_sequence = self._blocks.sequence
                yield
                is_synchronized = self._synchronized_sequence == first_sequence
                with self._database.translate_errors():
                    updates = self._write_changes(is_synchronized, notices)
        finally:
            self._is_in_transaction = False
        self._synchronized_sequence = None
        for update in updates:
            update.advance_snapshot()
        if is_synchronized and not any(update.needs_reload for update in updates):
            self._synchronized_sequence = self._blocks.sequence

    def _write_changes(self, is_synchronized: bool, notices: list[str]) -> list[MountUpdate]:
        """Write and return each mount's update. Unless `is_synchronized`, merge with `notices`."""
        updates: list[MountUpdate] = []
        for mount_path, mount in self._mounts.items():
            update = MountUpdate(mount, MountRecords(self._blocks, os.fsencode(mount_path)))
            updates.append(update)
            if is_synchronized:
                update.write_changes()
            else:
                merger = MountMerger(update, mount_path)
                merger.write_changes()
                notices += merger.notices
        if any(update.records.has_changes for update in updates):
            self._blocks.finish_changes()
        self._blocks.erase_garbage()
        return updates

    def _load_mounts(self) -> None:
        """Load every mount, unless no other process has changed the file since the last time."""
        if self._synchronized_sequence == self._blocks.sequence:
            return
        self._synchronized_sequence = None
        with self._database.translate_errors():
            read_version(self._database)
            self._check_mounts()
            for mount_path, mount in self._mounts.items():
                mount.load_records(MountRecords(self._blocks, os.fsencode(mount_path)))
        self._synchronized_sequence = self._blocks.sequence

    def _check_mounts(self) -> None:
        """Record the host directories. Raise `ValueError` if the file is for other mounts.

        Otherwise a commit would write one directory's changes to another directory.
        """
        execute = self._database.execute
        for encoded_path, is_overlay in execute(_SELECT_USED_MOUNTS):
            mount_path = os.fsdecode(encoded_path)
            mount = self._mounts.get(mount_path)
            if mount is None or (is_overlay and not isinstance(mount.backend, Overlay)):
                kind = "an overlay" if is_overlay else "a mount"
                raise ValueError(f"it is for {kind} at {mount_path}, which is missing")
        recorded = dict(execute("SELECT mount, path FROM directories"))
        for mount_path, directory in self._directories.items():
            key = os.fsencode(mount_path)
            old_directory = os.fsdecode(recorded[key]) if key in recorded else None
            if old_directory not in (None, directory) and not self._allow_moved:
                old, new = old_directory or "no directory", directory or "no directory"
                raise ValueError(
                    f"it is for {old}, not {new}; pass --moved if the directory was moved"
                )
            if old_directory != directory:
                execute("REPLACE INTO directories VALUES (?, ?)", key, os.fsencode(directory))

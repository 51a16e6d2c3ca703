"""The tables of the state file, and the migration from version 1 (docs/reference/formats.md)."""

import json
from stat import S_ISREG
from typing import Final

from vfs.backends.memory.blocks import BlockBuffer
from vfs.errors import UnsupportedError
from vfs.persistence.state_blocks import NO_EXTENTS, BlockStore
from vfs.persistence.state_database import Database

VERSION: Final = 2

_APPLICATION_ID: Final = 0x73766673  # "svfs"
_PAGE_BYTES: Final = 2048  # a file that is not empty takes at least one page
_CREATE_STATEMENTS: Final = [
    """CREATE TABLE records (mount BLOB, kind TEXT, path BLOB, fields TEXT, extents TEXT,
                             PRIMARY KEY (mount, kind, path)) WITHOUT ROWID""",
    "CREATE TABLE blocks (id INTEGER PRIMARY KEY, padding BLOB, data BLOB)",
    "CREATE TABLE garbage (first_id INTEGER PRIMARY KEY, count INTEGER, sequence INTEGER)",
    "CREATE TABLE sequence (value INTEGER)",
    "INSERT INTO sequence VALUES (0)",
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE IF NOT EXISTS directories (mount BLOB PRIMARY KEY, path BLOB)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
]


def prepare_schema(database: Database) -> None:
    """Configure `database`, and create or migrate its tables unless they are at `VERSION`."""
    version = read_version(database)
    database.execute("PRAGMA secure_delete = ON")
    database.execute("PRAGMA synchronous = EXTRA")  # also syncs the deletion of the journal
    if version == VERSION:
        return
    database.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
    database.execute("PRAGMA auto_vacuum = FULL")
    if version == 1:
        database.execute("VACUUM")  # applies both pragmas, and leaves a valid file of version 1
    with database.transaction():
        version = read_version(database)  # another process may have been first
        if version == 1:
            database.execute("ALTER TABLE records RENAME TO old_records")
        if version != VERSION:
            for statement in _CREATE_STATEMENTS:
                database.execute(statement)
        if version == 1:
            _migrate_records(database)


def read_version(database: Database) -> int:
    """Return the version of `database`, or 0 if it has no tables. Raise if it is not supported."""
    application_id, version, table_count = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    )[0]
    if application_id == 0 and table_count == 0:
        return 0
    if application_id != _APPLICATION_ID:
        raise ValueError(f"application_id {application_id} belongs to another program")
    if not 1 <= version <= VERSION:
        reason = f"the state file has version {version}, and 1 to {VERSION} are supported"
        raise UnsupportedError(database.path, reason)
    return int(version)


def _migrate_records(database: Database) -> None:
    """Move the version 1 rows in `old_records` of `database` to `records` and `blocks`."""
    blocks = BlockStore(database)
    blocks.begin_transaction()
    for (row_id,) in database.execute("SELECT rowid FROM old_records"):
        mount, kind, path, encoded_fields, content = database.execute(
            "DELETE FROM old_records WHERE rowid = ? RETURNING *", row_id
        )[0]
        fields = json.loads(encoded_fields)
        extents: str | None = None
        if kind == "entry" and fields and S_ISREG(fields[0]):
            fields.append(len(content))
            extents = blocks.write_content(BlockBuffer(content), None, NO_EXTENTS)
            blocks.add_references(extents, 1)
        statement = "INSERT INTO records VALUES (?, ?, ?, ?, ?)"
        database.execute(statement, mount, kind, path, json.dumps(fields), extents)
    database.execute("DROP TABLE old_records")
    blocks.finish_changes()

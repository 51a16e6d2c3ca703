"""The structures of `<linux/fuse.h>` that the server uses, with unused fields as padding."""

import os
from enum import IntEnum
from struct import Struct

MAJOR, MINOR = 7, 39
ROOT_ID = 1
PAGE_BYTES = 4096
MAX_NAME_BYTES = 255
MAX_WRITE_BYTES = 1 << 20


class Opcode(IntEnum):
    """The supported requests. Any other gets ENOSYS, after which the kernel stops sending it."""

    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    SYMLINK = 6
    MKNOD = 8
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    READ = 15
    WRITE = 16
    STATFS = 17
    RELEASE = 18
    FSYNC = 20
    FLUSH = 25
    INIT = 26
    OPENDIR = 27
    RELEASEDIR = 29
    FSYNCDIR = 30
    ACCESS = 34
    CREATE = 35
    BATCH_FORGET = 42
    READDIRPLUS = 44
    RENAME2 = 45


IN_HEADER = Struct("=4xIQQ8xI4x")  # opcode, request ID, node ID, thread ID
OUT_HEADER = Struct("=IiQ")  # length, negated errno, request ID

# Minor version, max readahead, flags. With INIT_EXT, a U32 with the high flags follows.
INIT_IN = Struct("=4xIII")
FORGET_ONE = Struct("=QQ")  # node ID, lookup count
# Mask of valid fields, handle ID, size, atime, mtime, their nanoseconds, mode, uid, gid.
SETATTR_IN = Struct("=I4xQQ8xqq8xII4xI4xII4x")
MODE_IN = Struct("=I4x")  # mode, for MKDIR and ACCESS
MKNOD_IN = Struct("=I12x")  # mode
CREATE_IN = Struct("=II8x")  # flags, mode
RENAME2_IN = Struct("=QI4x")  # node ID of the new parent, flags
IO_IN = Struct("=QQII8xI4x")  # handle ID, offset, size, read or write flags, open flags
FSYNC_IN = Struct("=QI")  # handle ID, data-only flag
U32 = Struct("=I")
U64 = Struct("=Q")

# Major and minor version, max readahead, flags, max background requests, congestion threshold,
# max write size, timestamp granularity, max pages, high flags.
INIT_OUT = Struct("=IIIIHHIIH2xI28x")
# Inode number, size, block count, atime, mtime, ctime, their nanoseconds, mode, link count, uid,
# gid, block size.
ATTR = Struct("=QQQqqqIIIIIII4xI4x")
ENTRY_OUT = Struct("=Q8xQQ8x")  # node ID, cache timeouts of the entry and of the following ATTR
ATTR_OUT = Struct("=Q8x")  # cache timeout of the following ATTR, in seconds
OPEN_OUT = Struct("=QI4x")  # handle ID, flags
WRITE_OUT = Struct("=I4x")  # size
# Total, free and available blocks, total and free inodes, block size, max name length, fragment
# size.
STATFS_OUT = Struct("=QQQQQIII28x")
DIRENT = Struct("=QQII")  # inode number, next offset, length of the following name, type
STORE_OUT = Struct("=QQI4x")  # node ID, offset, length of the following data
INVAL_INODE_OUT = Struct("=Qqq")  # node ID, offset and length of the pages to invalidate

# Capability flags of INIT.
ASYNC_READ = 1 << 0
ATOMIC_O_TRUNC = 1 << 3
BIG_WRITES = 1 << 5
AUTO_INVAL_DATA = 1 << 12
DO_READDIRPLUS = 1 << 13
MAX_PAGES = 1 << 22
INIT_EXT = 1 << 30
DIRECT_IO_ALLOW_MMAP = 1 << 36

# Flags of OPEN_OUT.
DIRECT_IO = 1 << 0
KEEP_CACHE = 1 << 1
CACHE_DIR = 1 << 3
NOFLUSH = 1 << 5

# Bits of the mask of valid fields in SETATTR_IN.
SET_MODE = 1 << 0
SET_UID = 1 << 1
SET_GID = 1 << 2
SET_SIZE = 1 << 3
SET_ATIME = 1 << 4
SET_MTIME = 1 << 5
SET_HANDLE = 1 << 6
SET_ATIME_NOW = 1 << 7
SET_MTIME_NOW = 1 << 8

# Notification codes, sent in the errno field of the header.
NOTIFY_INVAL_INODE = 2
NOTIFY_STORE = 4

WRITE_CACHE = 1  # The write is a writeback from a memory mapping.
RENAME_NOREPLACE = 1


def send_message(device_fd: int, status: int, request_id: int, body: bytes) -> None:
    """Write a message with `body` to `device_fd`.

    A reply has the `request_id` of its request, and 0 or a negated errno as `status`. A
    notification has `request_id` 0, and its notification code as `status`.
    """
    header = OUT_HEADER.pack(OUT_HEADER.size + len(body), status, request_id)
    os.writev(device_fd, (header, body))

"""The quota of `--max-bytes`: its syntax, its default, and the message when it is reached."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

import click

import vfs

_UNITS: Final = "KMGT"
_SIZE_PATTERN: Final = rf"(?i)(\d+(?:\.\d+)?) *(?:([{_UNITS}])I?)?B?"
_FALLBACK_MAX_BYTES: Final = 4 << 30
_MIN_MAX_ENTRIES: Final = 1_000_000
_BYTES_PER_ENTRY: Final = 4096
# The write that exceeds a quota is rejected whole, so up to one request's size stays free.
_MAX_WRITE_BYTES: Final = 1 << 20


def parse_size(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    """Return the bytes in `text`, such as "500M". `context` and `parameter` are from Click."""
    if text is None:
        return None
    match = re.fullmatch(_SIZE_PATTERN, text.strip())
    if match is None:
        raise click.BadParameter(f"{text} is not a size, such as 1000000, 500M or 8G")
    exponent = _UNITS.index(match[2].upper()) + 1 if match[2] else 0
    return int(min(float(match[1]) * 1024**exponent, 1 << 62))


def format_size(byte_count: int) -> str:
    """Return `byte_count` in bytes, followed by its value in the largest binary unit."""
    exponent = min((byte_count.bit_length() - 1) // 10, len(_UNITS))
    if exponent < 1:
        return f"{byte_count} bytes"
    return f"{byte_count} bytes ({byte_count / 1024**exponent:.4g} {_UNITS[exponent - 1]}iB)"


def create_memory(max_bytes: int | None, /, **options: int | None) -> vfs.Memory:
    """Return a `Memory` with the quota `max_bytes`, or else that of `options` or the default."""
    if max_bytes is not None:
        options["max_bytes"] = max_bytes
    elif "max_bytes" not in options:
        options["max_bytes"] = get_default_max_bytes()
    entry_count = (options["max_bytes"] or 0) // _BYTES_PER_ENTRY
    options.setdefault("max_entries", max(_MIN_MAX_ENTRIES, entry_count))
    return vfs.Memory(**options)


def get_default_max_bytes() -> int:
    """Return half of the memory that the machine and this process's cgroups provide."""
    if not hasattr(os, "sysconf"):
        return _FALLBACK_MAX_BYTES
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _list_cgroup_limit_files():
        with suppress(OSError, ValueError), open(path, "rb") as file:  # "max" means no limit.
            limits.append(int(file.read()))
    return min(limits) // 2 >> 20 << 20


def describe_exhausted_quotas(memories: Mapping[str, vfs.Memory], has_failed: bool) -> list[str]:
    """Return a message for each of `memories`, by mount path, that is full.

    `has_failed` means that a program reported ENOSPC. It may have deleted its output since.
    """
    limits = {path: memory.max_bytes for path, memory in memories.items()}
    quotas = {path: limit for path, limit in limits.items() if limit is not None}
    full_paths = [
        path
        for path, limit in quotas.items()
        if limit - memories[path].usage().bytes < min(_MAX_WRITE_BYTES, limit // 2 + 1)
    ]
    return [
        f"{path} {'has reached' if full_paths else 'may have reached'} its quota of "
        f"{format_size(quotas[path])}; --max-bytes SIZE raises it"
        for path in full_paths or (quotas if has_failed else [])
    ]


def _list_cgroup_limit_files() -> list[str]:
    """Return the files that may hold a memory limit for this process, in cgroup v1 or v2."""
    paths = ["/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory.max"]
    with suppress(OSError), open("/proc/self/cgroup", "rb") as file:
        for line in file:
            group = os.fsdecode(line[3:].rstrip(b"\n/")) if line.startswith(b"0::") else ""
            while group:
                paths.append(f"/sys/fs/cgroup{group}/memory.max")
                group = group.rpartition("/")[0]
    return paths

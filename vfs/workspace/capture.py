"""Copying a resource's files into a definition, with exclusion rules and size limits."""

import re
from collections.abc import Iterable, Iterator
from typing import Final

import attrs

from vfs import FileSystem
from vfs.workspace.errors import DefinitionError

MAX_FILES: Final = 128
MAX_BYTES: Final = 2 << 20
MAX_DIRECTORIES: Final = 1024  # A few Git trees that share subtrees can expand to billions.

_SKIPPED_DIRECTORIES: Final = {
    "node_modules",
    "eigenpal_modules",
    "__pycache__",
    "venv",
    "__macosx",
}
_SKIPPED_FILES: Final = re.compile(
    r"""resource\.ts
    | package\.json | package-lock\.json | npm-shrinkwrap\.json | bun\.lockb? | yarn\.lock
    | pnpm-(lock|workspace)\.yaml
    | requirements([-_.](dev|test|lock))?\.txt | pyproject\.toml | setup\.(py|cfg)
    | pipfile(\.lock)? | (poetry|uv|pdm)\.lock | pylock(\.[^.]+)?\.toml
    | (eh)?thumbs\.db | desktop\.ini | icon\r | ~\$.* | ~.*\.tmp | .*~ | .*:zone\.identifier
    | .*\.(pem|key|p12|pfx|jks|ppk)
    | id_(rsa|dsa|ecdsa|ed25519) | credentials\.json | secrets\.(json|yaml|yml|enc\.yaml)
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


@attrs.frozen
class CapturedFile:
    """The content, `data`, and the executable bit of a resource's file."""

    data: bytes
    is_executable: bool


class CaptureQuota:
    """The file count and bytes that a definition may capture in addition to `captured_files`."""

    def __init__(self, captured_files: Iterable[CapturedFile]) -> None:
        sizes = [len(file.data) for file in captured_files]
        self._remaining_files = MAX_FILES - len(sizes)
        self._remaining_bytes = MAX_BYTES - sum(sizes)

    def charge_file(self, field: str, path: str, size: int) -> None:
        """Charge the file `path` of `size` bytes to the quota. Call this before reading it.

        Raise `DefinitionError` for `field` if the quota is exceeded.
        """
        self._remaining_files -= 1
        self._remaining_bytes -= size
        if self._remaining_files < 0 or self._remaining_bytes < 0:
            limit = f"{MAX_FILES} files" if self._remaining_files < 0 else f"{MAX_BYTES >> 20} MiB"
            raise DefinitionError(
                field, f"a definition captures at most {limit}; {path} exceeds that limit"
            )


def capture_files(field: str, fs: FileSystem, quota: CaptureQuota) -> dict[str, CapturedFile]:
    """Read the files under the working directory of `fs`, and return them sorted by path.

    Each file is charged to `quota`. `field` is the definition field to name in errors.
    """
    files: dict[str, CapturedFile] = {}
    for path in _iter_file_paths(field, fs):
        stats = fs.lstat(path)
        quota.charge_file(field, path, stats.size)
        files[path] = CapturedFile(fs.read_file(path), bool(stats.mode & 0o100))
        if len(files[path].data) != stats.size:
            raise DefinitionError(field, f"{path} changed while it was read")
    return dict(sorted(files.items()))


def _iter_file_paths(field: str, fs: FileSystem) -> Iterator[str]:
    """Yield the relative path of each file to capture under the working directory of `fs`.

    Raise `DefinitionError` for `field` on a symlink, a special file or too many directories.
    """
    stack, directory_count = [""], 0
    while stack:
        prefix = stack.pop()
        for entry in fs.readdir(prefix or ".", with_file_types=True):
            name, path = entry.name, prefix + entry.name
            if name.startswith(".") or name.lower() in _SKIPPED_DIRECTORIES:
                continue
            if entry.is_dir():
                directory_count += 1
                if directory_count > MAX_DIRECTORIES:
                    rule = f"a resource has at most {MAX_DIRECTORIES} directories"
                    raise DefinitionError(field, f"{rule}; {path} exceeds that limit")
                stack.append(path + "/")
            elif _SKIPPED_FILES.fullmatch(name):
                continue
            elif entry.is_file():
                yield path
            else:
                file_type = "a symbolic link" if entry.is_symlink() else "a special file"
                raise DefinitionError(field, f"{path} is {file_type}, which cannot be captured")

"""Finding the environment files and private keys that the command hides from the guest."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Final

from vfs._util.paths import dirname, join
from vfs.backends.traversal import unwrap_filters
from vfs.changes.git.repository import list_tracked_paths
from vfs.changes.ignore_index import IgnoreIndex
from vfs.changes.symlink_resolver import SymlinkResolver
from vfs.constants import O_RDONLY
from vfs.core.backend import Backend
from vfs.core.types import Listing

_KEY_NAMES: Final = (
    "id_dsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
    "id_rsa",
    "master.key",  # Rails stores this key without a header
)

# A file with such a name is a secret if it has the header of a private key.
_CANDIDATE_PREFIXES: Final = (".env", "id_dsa", "id_ecdsa", "id_ed25519", "id_rsa")
_CANDIDATE_SUFFIXES: Final = (
    *(".asc", ".der", ".jks", ".keystore", ".p12", ".p8", ".pem", ".pfx", ".pk8", ".ppk", ".priv"),
    *("key", "_dsa", "_ecdsa", "_ed25519", "_rsa"),
    *("account.json", "credentials.json", "key.json"),
)
# A PEM file may have a certificate chain before its key.
_HEADER_BYTES: Final = 64 << 10
_KEY_HEADER: Final = (
    rb"(?s)-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY|PuTTY-User-Key-File-|AGE-SECRET-KEY-1"
    rb"|\A\x30(?:[\x00-\x80]|\x81.|\x82..)\x02\x01[\x00\x01\x03]"  # DER: a key or PKCS #12
    rb"|\A\xfe\xed\xfe\xed"  # a Java keystore
)


def find_secret_paths(backend: Backend, known_paths: Iterable[str] = ()) -> list[str]:
    """Return the sorted paths of the untracked environment files and private keys in `backend`.

    The scan skips `.git`, and the subdirectories of gitignored directories unless they contain one
    of `known_paths`. A symlink with such a name is listed with the file that it points to. If it is
    unknown what Git tracks, every such file is listed.
    """
    backend = unwrap_filters(backend)[1].owner()
    paths: set[str] = set()
    with closing(SymlinkResolver(backend)) as resolver:
        for directory, listing in _iter_listings(backend, known_paths):
            is_ssh_directory = f"/{directory}".endswith("/.ssh")
            for name in listing.files:
                if is_ssh_directory or _is_candidate_name(name):
                    path = join(directory, name)
                    if _is_secret_name(name) or _has_key_header(backend, path):
                        paths.add(path)
            for name in listing.list_symlinks():
                if _is_candidate_name(name):
                    path = join(directory, name)
                    target = _find_target_file(backend, resolver, path)
                    if target and (_is_secret_name(name) or _has_key_header(backend, target)):
                        paths.update((path, target))
    return sorted(paths - (list_tracked_paths(backend, sorted(paths)) or set()))


def _iter_listings(backend: Backend, known_paths: Iterable[str]) -> Iterator[tuple[str, Listing]]:
    """Yield the listings of `backend` to scan, which include the parents of `known_paths`."""
    remaining_directories = {dirname(path) for path in known_paths}
    index = IgnoreIndex(backend, runs_git=False)  # Every command starts with this scan.
    for directory, listing in index.iter_listings(include_ignored_roots=True):
        remaining_directories.discard(directory)
        yield directory, listing
    for directory in remaining_directories:
        try:
            listing = backend.scandir(directory)
        except OSError:
            continue
        yield directory, listing


def _is_secret_name(name: str) -> bool:
    """Return whether an untracked file called `name` is a secret, whatever its content."""
    name = _normalize_name(name)
    return name == ".env" or name.startswith(".env.") or name in _KEY_NAMES


def _is_candidate_name(name: str) -> bool:
    """Return whether a file called `name` may be a secret."""
    name = _normalize_name(name)
    return name.endswith(_CANDIDATE_SUFFIXES) or name.startswith(_CANDIDATE_PREFIXES)


def _normalize_name(name: str) -> str:
    """Return `name` in lowercase, without the marks of an editor's backup such as `.env~`."""
    return name.lower().strip("#~")


def _has_key_header(backend: Backend, path: str) -> bool:
    """Return whether the file `path` of `backend` is readable and has a private key's header."""
    try:
        with closing(backend.open(path, O_RDONLY, None)) as file:
            return re.search(_KEY_HEADER, file.read(0, _HEADER_BYTES)) is not None
    except OSError:
        return False


def _find_target_file(backend: Backend, resolver: SymlinkResolver, path: str) -> str | None:
    """Return the regular file of `backend` that `resolver` finds for the symlink `path`, if any."""
    real_path = resolver.resolve_path(join(resolver.root, path), set())
    target = None if real_path is None else resolver.to_backend_path(real_path)
    try:
        stats = None if target is None else backend.lstat_or_none(target)
    except OSError:
        return None
    return target if stats is not None and stats.is_file() else None

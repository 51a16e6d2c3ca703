"""SHA-256, without loading OpenSSL when `vfs` is imported, which would take a tenth longer."""

from collections.abc import Iterable


def hash_bytes(data: bytes) -> str:
    """Return the SHA-256 of `data` in hexadecimal."""
    import hashlib

    return hashlib.sha256(data).hexdigest()


def hash_chunks(chunks: Iterable[bytes]) -> str:
    """Return the SHA-256 of the concatenated `chunks` in hexadecimal."""
    import hashlib

    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()

"""Select the content of a sandbox's `/etc`: public host configuration, and generated files."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import Final

HOST_DIRECTORY = "/etc"
HOSTNAME: Final = "sandbox"
MAX_FILE_BYTES: Final = 16 * 2**20

type EtcEntry = tuple[str, bytes | str]
"""A path relative to `/etc`, and the content of a file or the target of a symlink."""

# This is an allowlist, since files such as pip.conf, npmrc and environment often hold credentials.
_NAME_PATTERNS: Final = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ld-musl-*", "shells"),
    *("os-release", "lsb-release", "debian_version", "*-release", "protocols", "services", "rpc"),
    *("localtime", "timezone", "locale.alias", "locale.conf", "terminfo", "inputrc", "gai.conf"),
    *("fonts", "mime.types", "magic", "magic.mime", "papersize", "paperspecs", "xml", "sgml"),
    *("java", "java-*", "jvm", "maven", "groovy", "mono", "R", "perl", "php", "python3*"),
    *("ImageMagick-*", "libreoffice", "ghostscript", "groff", "texmf", "manpath.config", "vim"),
    *("crypto-policies", "gnutls", "gprofng.rc", "emacs", "matplotlibrc", "clang"),
)
_PATHS: Final = (
    *("ssl/openssl.cnf", "pki/tls/openssl.cnf", "pki/java/cacerts", "ssl/certs/java"),
    "ssl/certs/ca-certificates.crt",  # Some libraries load it when they are imported.
)
CERTIFICATE_PATHS: Final = (
    *("ssl/certs", "ssl/cert.pem", "pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust/extracted"),
    "ca-certificates/extracted",
)
_NETWORK_PATHS: Final = ("resolv.conf", "host.conf", *CERTIFICATE_PATHS)

_COMMENT_PATTERN: Final = rb"(?s:<!--.*?-->)|(?m:^[ \t]*[#;].*)"
_CREDENTIAL_PATTERN: Final = (
    rb"://[^/\s:@<\"']*:[^/\s@<\"']+@"
    rb"|<(?:password|passphrase|httpheaders)>\s*[^\s$]"
    rb"|(?:pass(?<!challengepass)(?:word|wd|phrase)|secret|token|_pw|api_?key)"
    rb"[\"']?[ \t]*=[ \t]*[\"']?[^\s\"'$#]"
)
# These formats have no credential fields, and scanning them would take most of the time.
_UNSCANNED_SUFFIXES: Final = (".xcd", ".cache", ".dat", ".jfc", "mime.types", "/cacerts")
_CERTIFICATE_SUFFIXES: Final = (".crt", ".pem")

_GIT_CONFIG: Final = b"""\
[user]
\tname = Sandbox Guest
\temail = guest@sandbox.invalid
[safe]
\tdirectory = *
"""
_NAME_SERVICES: Final = b"passwd: files\ngroup: files\nhosts: files dns\n"


def list_host_paths(network: bool) -> list[str]:
    """Return the paths to copy, relative to the host's `/etc`. `network` adds name resolution."""
    names = _match_names(HOST_DIRECTORY, os.stat(HOST_DIRECTORY).st_mtime_ns)
    return [*names, *_PATHS, *(_NETWORK_PATHS if network else ())]


def iter_host_entries(path: str) -> Iterator[EtcEntry]:
    """Yield the result of `iter_public_entries(path)` without the files that hold a credential."""
    for entry_path, content in iter_public_entries(path):
        if isinstance(content, str) or not _has_credential(entry_path, content):
            yield entry_path, content
        elif entry_path == "maven/settings.xml":  # Maven requires this file.
            yield entry_path, b"<settings/>\n"


def iter_public_entries(path: str) -> Iterator[EtcEntry]:
    """Yield what every user can read at and below `path`, relative to the host's `/etc`.

    If `path` itself is a symlink that leaves `/usr`, it is replaced by what it points to.
    """
    host_path = f"{HOST_DIRECTORY}/{path}"
    real_path = os.path.realpath(host_path)
    if real_path.startswith("/usr/") and os.path.islink(host_path):
        yield path, real_path
        return
    stack = [(path, real_path)] if _has_public_ancestors(real_path) else []
    while stack:
        path, host_path = stack.pop()
        with suppress(OSError):
            mode = os.lstat(host_path).st_mode
            if stat.S_ISLNK(mode):
                yield path, os.readlink(host_path)
            elif stat.S_ISDIR(mode) and mode & 0o005 == 0o005:
                stack += [
                    (f"{path}/{name}", f"{host_path}/{name}") for name in os.listdir(host_path)
                ]
            elif stat.S_ISREG(mode) and mode & stat.S_IROTH:
                yield path, read_regular_file(host_path)


def iter_generated_entries(ids: tuple[int, int], home: str, network: bool) -> Iterator[EtcEntry]:
    """Yield the generated entries for programs with the uid and gid `ids` and the `home` directory.

    If `network` is true, `hosts` includes the host's entries.
    """
    uid, gid = ids
    users = {uid: "guest", 0: "root", 65534: "nobody"}
    groups = {gid: "guest", 0: "root", 65534: "nogroup"}
    accounts = [
        f"{name}:x:{uid}:{gid}:{name}:{home}:/bin/sh\n"
        if user_id == uid
        else f"{name}:x:{user_id}:{user_id}:{name}:/nonexistent:/bin/sh\n"
        for user_id, name in sorted(users.items())
    ]
    yield "passwd", "".join(accounts).encode()
    yield "group", "".join(f"{groups[each]}:x:{each}:\n" for each in sorted(groups)).encode()
    hosts = f"127.0.0.1 localhost\n127.0.0.1 {HOSTNAME}\n".encode()
    if network:
        hosts += b"".join(each for _, each in iter_host_entries("hosts") if isinstance(each, bytes))
    yield "hosts", hosts
    yield "hostname", f"{HOSTNAME}\n".encode()
    yield "nsswitch.conf", _NAME_SERVICES
    yield "gitconfig", _GIT_CONFIG
    yield "mtab", "/proc/self/mounts"


def read_regular_file(path: str) -> bytes:
    """Return the content of the host's `path`, or b"" unless it is a readable, small file."""
    with suppress(OSError, ValueError):
        stats = os.stat(path)
        if stat.S_ISREG(stats.st_mode) and stats.st_size <= MAX_FILE_BYTES:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
                return file.read(stats.st_size) or b""
    return b""


@cache
def _match_names(directory: str, mtime_ns: int) -> list[str]:
    """Return the allowed names in `directory`. `mtime_ns` only invalidates the cache."""
    return [
        name
        for name in sorted(os.listdir(directory))
        if name in _NAME_PATTERNS
        or any(fnmatchcase(name, pattern) for pattern in _NAME_PATTERNS if "*" in pattern)
    ]


def _has_public_ancestors(path: str) -> bool:
    """Return whether every user can search the ancestors of `path`, up to the host's `/etc`."""
    try:
        while (path := os.path.dirname(path)) not in ("/", HOST_DIRECTORY):
            if not os.stat(path).st_mode & stat.S_IXOTH:
                return False
    except OSError:
        return False
    return True


def _has_credential(path: str, content: bytes) -> bool:
    """Return whether `content` of the file `path` has a private key, a password or a token."""
    if path.endswith(_UNSCANNED_SUFFIXES):
        return False
    if b"PRIVATE KEY-----" in content or path.endswith(_CERTIFICATE_SUFFIXES):
        return b"PRIVATE KEY-----" in content
    content = content.lower().replace(b"secret = pass:insta", b"")  # An example in openssl.cnf.
    if not any(word in content for word in (b"pass", b"secret", b"token", b"_pw", b"key", b"@")):
        return False
    return re.search(_CREDENTIAL_PATTERN, re.sub(_COMMENT_PATTERN, b"", content)) is not None

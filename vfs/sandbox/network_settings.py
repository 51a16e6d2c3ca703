"""Pass the host's proxy and certificate settings to a sandbox that shares its network."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Final

from vfs.sandbox import etc

_PROXY_NAMES: Final = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
_PROXY_VARIABLES: Final = (
    *_PROXY_NAMES,
    *map(str.upper, _PROXY_NAMES),
    *("PIP_PROXY", "npm_config_proxy", "npm_config_https_proxy", "npm_config_noproxy"),
    "NODE_USE_ENV_PROXY",
)
_CERTIFICATE_VARIABLES: Final = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "npm_config_cafile", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH"),
    *("CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE", "DENO_CERT", "HTTPLIB2_CA_CERTS"),
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
# The variable that replaces each setting of a file in /etc that programs do not get.
_FILE_SETTINGS: Final = {
    "pip.conf": {"cert": "PIP_CERT", "proxy": "PIP_PROXY"},
    "npmrc": {
        "cafile": "npm_config_cafile",
        "proxy": "npm_config_proxy",
        "https-proxy": "npm_config_https_proxy",
        "noproxy": "npm_config_noproxy",
    },
}
_SETTING_PATTERN: Final = r"(?m)^[ \t]*([\w-]+)[ \t]*[=:][ \t]*[\"']?([^\s\"'\0]+)"
_CERTIFICATE_PATTERN: Final = (
    rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[\w\s+/=]+-----END (?:TRUSTED )?CERTIFICATE-----"
)


def read_network_settings() -> tuple[dict[str, str], dict[str, str]]:
    """Return the environment variables for programs, and the certificates that they refer to.

    The second result maps paths relative to the sandbox's `/etc` to the host paths to copy there.
    A proxy URL loses its user name and password.
    """
    settings = _read_file_settings()
    for name in _PROXY_VARIABLES + _CERTIFICATE_VARIABLES:
        if value := os.environ.get(name) or os.environ.get(name.upper() if "npm" in name else name):
            settings[name] = value
    variables = {
        name: re.sub(r"(?s)^(\w+://)?.*@", r"\1", settings[name])
        for name in _PROXY_VARIABLES
        if name in settings
    }
    copies: dict[str, str] = {}
    for name in _CERTIFICATE_VARIABLES:
        sources = settings.get(name, "").split(":" if name == "SSL_CERT_DIR" else "\0")
        paths = [
            "/etc/" + copies.setdefault(os.path.abspath(source), f"ssl/host/{len(copies)}")
            if not _is_visible(source)
            else source
            for source in filter(os.path.exists, sources)
        ]
        if paths:
            variables[name] = ":".join(paths)
    return variables, {path: source for source, path in copies.items()}


def iter_certificate_entries(certificates: Mapping[str, str]) -> Iterator[etc.EtcEntry]:
    """Yield the entries for `certificates`, which maps paths to host files or directories.

    Only PEM certificates are copied, because a bundle may also hold a private key.
    """
    for path, source in certificates.items():
        files = {path: source}
        with suppress(OSError):
            files = {f"{path}/{name}": f"{source}/{name}" for name in os.listdir(source)}
        for file_path, file_source in files.items():
            if blocks := re.findall(_CERTIFICATE_PATTERN, etc.read_regular_file(file_source)):
                yield file_path, b"\n".join([*blocks, b""])


def _is_visible(path: str) -> bool:
    """Return whether programs find the host's certificate file or directory at the same `path`."""
    roots = ("/usr/", *(f"/etc/{each}/" for each in etc.CERTIFICATE_PATHS))
    return all(f"{each}/".startswith(roots) for each in (path, os.path.realpath(path)))


def _read_file_settings() -> dict[str, str]:
    """Return the proxy and certificate settings of pip and npm in `/etc`, by variable."""
    settings: dict[str, str] = {}
    for file_name, variables in _FILE_SETTINGS.items():
        for _, content in etc.iter_public_entries(file_name):
            for key, value in re.findall(_SETTING_PATTERN, os.fsdecode(content)):
                if key in variables:
                    settings[variables[key]] = value
    return settings

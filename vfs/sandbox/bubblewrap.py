"""Build bubblewrap's options, and explain why the kernel refused to create a sandbox."""

import errno
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vfs.errors import CapabilityUnavailableError
from vfs.extras import find_program
from vfs.sandbox.supervisor.seccomp import ARCHITECTURES

# Only the idle init process runs in the user namespace with these ids. Any others would make
# bubblewrap nest a second namespace, from which the launcher could not enter the rest.
ISOLATION_OPTIONS = (
    *("--unshare-all", "--unshare-user", "--uid", "0", "--gid", "0"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent", "--hostname", "sandbox"),
)
_SETTING_REMEDIES = {
    ("kernel/apparmor_restrict_unprivileged_userns", "1"): (
        "AppArmor restricts user namespaces, as it does by default on Ubuntu 24.04: give {python} "
        "an AppArmor profile with the rule `userns,`, or set the sysctl "
        "kernel.apparmor_restrict_unprivileged_userns=0"
    ),
    ("kernel/unprivileged_userns_clone", "0"): "set the sysctl kernel.unprivileged_userns_clone=1",
    ("user/max_user_namespaces", "0"): "set the sysctl user.max_user_namespaces above 0",
}
_CONTAINER_REMEDY = (
    "a seccomp filter is active, and Docker's default profile denies namespaces: start the "
    "container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined`, and run as a user other than root or add "
    "`--cap-add SYS_ADMIN`"
)
_DEFAULT_REMEDY = (
    "install bubblewrap 0.7 or later, and allow unprivileged user namespaces; "
    "root needs CAP_SYS_ADMIN"
)
_PROC_DIRECTORY = Path("/proc")


def find_bubblewrap() -> str:
    """Return the path of `bwrap`. Raise `CapabilityUnavailableError` if it cannot work here."""
    if sys.platform != "linux" or os.uname().machine not in ARCHITECTURES:
        platform = f"{sys.platform} on {os.uname().machine}"
        raise CapabilityUnavailableError(
            f"the sandbox requires Linux on x86-64 or AArch64, not {platform}"
        )
    return find_program("bwrap", "bubblewrap")


def build_bind_arguments(
    bind_sources: Mapping[str, str], staging_directory: str
) -> tuple[dict[str, str], list[str]]:
    """Return the supervisor's bind mounts and bubblewrap's options for read-only directories.

    `bind_sources` maps each path in the sandbox to a host directory. Under root, bubblewrap's uid
    cannot traverse directories such as /root, so each is first bound in `staging_directory`.
    """
    staged_sources: dict[str, str] = {}
    options: list[str] = []
    for index, (path, source) in enumerate(bind_sources.items()):
        staging_path = f"{staging_directory}/toolchain-{index}"
        staged_sources[staging_path] = source
        options += "--ro-bind", staging_path, path
    return staged_sources, options


def make_setup_error(reason: str) -> Exception:
    """Return the exception for a sandbox that could not be created because of `reason`."""
    # Bubblewrap or else the launcher is the first to search the root directory.
    pattern = r"bwrap: (chdir /.*|execvp /usr/bin/env): Permission denied|\[Errno 13\] .*: '/proc'"
    if re.fullmatch(pattern, reason):
        return PermissionError(errno.EACCES, os.strerror(errno.EACCES), "/")
    return CapabilityUnavailableError(f"cannot create a sandbox ({reason}): {_find_remedy()}")


def _find_remedy() -> str:
    """Return advice for the restriction on namespaces that this machine most likely has."""
    with suppress(OSError):
        is_filtered = "\nSeccomp:\t2" in (_PROC_DIRECTORY / "self/status").read_text()
        remedies = [_CONTAINER_REMEDY] * is_filtered
        for (name, value), remedy in _SETTING_REMEDIES.items():
            with suppress(OSError):
                if (_PROC_DIRECTORY / "sys" / name).read_text().strip() == value:
                    remedies.append(remedy.format(python=os.path.realpath(sys.executable)))
        return "; ".join(remedies or [_DEFAULT_REMEDY])
    return _DEFAULT_REMEDY

"""Tests `Host` on a file on which another process holds a lease, as Samba and NFS servers do."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import vfs

pytestmark = [
    pytest.mark.programs,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases"),
]

# Prints a line when it has the lease and when the kernel asks for it. Exits at the end of stdin.
HOLDER = """
import fcntl, os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
fcntl.fcntl(os.open(sys.argv[1], os.O_RDONLY), fcntl.F_SETLEASE, getattr(fcntl, sys.argv[2]))
print("held", flush=True)
signal.sigtimedwait([signal.SIGIO], 30)
print("requested", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("lease", "method", "arguments", "expected"),
    [
        ("F_RDLCK", "write_file", [b"new"], b"new"),
        ("F_RDLCK", "append_file", [b"!"], b"old!"),
        ("F_WRLCK", "truncate", [1], b"o"),
        ("F_WRLCK", "read_file", [], b"old"),
        ("F_WRLCK", "chmod", [0o600], b"old"),
    ],
)
def test_call_waits_for_the_lease(temporary_directory, lease, method, arguments, expected):
    path = temporary_directory / "a"
    path.write_bytes(b"old")
    fs = vfs.FileSystem({"/": vfs.Host(temporary_directory)})
    command = [sys.executable, "-c", HOLDER, path, lease]
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
    ):
        assert holder.stdout.readline() == b"held\n"
        future = pool.submit(getattr(fs, method), "a", *arguments)
        assert holder.stdout.readline() == b"requested\n"
        fs.write_file("other", b"")  # The waiting call holds no lock that this needs.
        fs.rename("other", "renamed")
        assert not future.done()
    future.result()
    assert path.read_bytes() == expected

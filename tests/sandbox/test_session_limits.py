"""Test the seccomp filter and the limits on processes and memory."""

import errno
import os
import signal
import struct

import pytest
from support.stacks import make_filesystem

import vfs
from vfs.sandbox import Session, cgroups, run
from vfs.sandbox.supervisor import seccomp

requires_programs = pytest.mark.programs
ALLOW, NOTIFY, KILL = 0x7FFF0000, 0x7FC00000, 0x80000000
DENY, UNSUPPORTED = 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS

FORK_SOURCE = """
import os, signal
count = 1
try:
    while count < 100:
        if not os.fork():
            os.closerange(0, 3)
            signal.pause()
        count += 1
except BlockingIOError:
    print(count)
"""


def evaluate_filter(code, architecture, number, *arguments):
    """Return the action of the BPF `code` for `number` with `arguments` on `architecture`."""
    data = struct.pack("<IIQ2Q", number, architecture, 0, *(*arguments, 0, 0)[:2])
    instructions, index, value = list(struct.iter_unpack("HBBI", code)), 0, 0
    while (instruction := instructions[index])[0] != 0x06:
        opcode, if_true, if_false, operand = instruction
        if opcode == 0x20:
            (value,) = struct.unpack_from("<I", data, operand)
        else:
            conditions = {0x15: value == operand, 0x35: value >= operand, 0x45: value & operand}
            index += if_true if conditions[opcode] else if_false
        index += 1
    return instruction[3]


@pytest.mark.parametrize(
    ("machine", "architecture", "foreign_architecture", "numbers"),
    [
        ("x86_64", 0xC000003E, 0x40000003, (0, 321, 56, 16, 264)),
        ("aarch64", 0xC00000B7, 0x40000028, (63, 280, 220, 29, 38)),
    ],
)
def test_filter_decides_by_architecture_and_arguments(
    machine, architecture, foreign_architecture, numbers
):
    read, bpf, clone, ioctl, renameat = numbers
    code = seccomp.build_filter(machine, True)
    for call, expected in {
        (read,): ALLOW,
        (bpf,): DENY,
        (clone, 0x11): ALLOW,
        (clone, 0x10000011): DENY,
        (435,): UNSUPPORTED,
        (ioctl, 0, 0x5413): ALLOW,
        (ioctl, 0, 1 << 32 | 0x5412): DENY,
        (renameat,): NOTIFY,
        (0x40000000 | bpf,): UNSUPPORTED,
    }.items():
        assert evaluate_filter(code, architecture, *call) == expected, call
    assert evaluate_filter(code, foreign_architecture, read) == KILL
    assert evaluate_filter(seccomp.build_filter(machine, False), architecture, renameat) == ALLOW


@requires_programs
def test_denied_system_calls_fail(driver):
    index = seccomp.ARCHITECTURES[os.uname().machine][0]
    numbers = [pair[index] for pair in seccomp.DENIED_SYSCALLS.values()]
    source = f"""if True:
        import ctypes, termios
        libc = ctypes.CDLL(None, use_errno=True)
        print({{(libc.syscall(number, -1, 0, 0, 0), ctypes.get_errno()) for number in {numbers}}})
        print(libc.ioctl(-1, termios.TIOCSTI, 0), ctypes.get_errno())
    """
    result = run(vfs.FileSystem(), ["python3", "-c", source], driver=driver)
    assert result.stdout == b"{(-1, 1)}\n-1 1\n"


@requires_programs
def test_programs_cannot_inspect_init_or_helper_processes(driver):
    fs = make_filesystem(vfs.Memory())
    fs.raw.symlink("../proc/self/exe", "self")
    with Session(fs, driver=driver) as session:
        assert session.run(["sh", "-c", "echo /proc/[0-9]* $PPID"]).stdout == b"/proc/1 /proc/2 0\n"
        for path in "environ", "mem", "fd/0":
            assert b"Permission denied" in session.run(["cat", f"/proc/1/{path}"]).stderr
        with pytest.raises(FileNotFoundError):
            session.run(["./self"])


@requires_programs
def test_max_processes_holds_for_each_session(driver):
    with (
        Session(vfs.FileSystem(), driver=driver, max_processes=10) as first,
        Session(vfs.FileSystem(), driver=driver, max_processes=10) as second,
    ):
        for session in first, second:
            assert session.run(["python3", "-c", FORK_SOURCE]).stdout == b"10\n"
        sleeper = first.start_process(["sleep", "600"])
        with pytest.raises(BlockingIOError):
            first.run(["true"])
        sleeper.kill()
        assert first.run_shell("ulimit -u 100").returncode == 1
        assert first.run_shell("kill -9 -1").returncode == 0


@requires_programs
def test_max_memory_bytes_kills_program_but_not_session(driver):
    try:
        parent = cgroups.find_parent_cgroup()
    except vfs.CapabilityUnavailableError:
        pytest.skip("no memory cgroup is delegated")
    with Session(vfs.FileSystem(), driver=driver, max_memory_bytes=2**25) as session:
        cgroup = session._runtime._supervisor.cgroup
        assert os.path.dirname(cgroup) == parent
        for size, expected in (2**27, 128 + signal.SIGKILL), (2**20, 0):
            assert session.run(["python3", "-c", f"b'a' * {size}"]).returncode == expected
    assert not os.path.exists(cgroup)


@requires_programs
def test_max_memory_bytes_requires_cgroup(mount_parent_directory, temporary_directory, monkeypatch):
    monkeypatch.setattr(cgroups, "_MOUNT_POINT", temporary_directory)
    with pytest.raises(vfs.CapabilityUnavailableError, match="Delegate=yes"):
        Session(vfs.FileSystem(), max_memory_bytes=2**30)

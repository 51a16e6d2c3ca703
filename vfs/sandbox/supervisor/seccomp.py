"""The seccomp filter of sandboxed programs, as classic BPF for x86-64 and AArch64."""

import ctypes
import os
import struct
from errno import EINVAL, ENOSYS, EPERM
from functools import cache

from vfs.sandbox import syscalls

# The index into each pair of system call numbers, and the `AUDIT_ARCH` value.
ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

DENIED_SYSCALLS = {
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
    "perf_event_open": (298, 241),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "delete_module": (176, 106),
    "kexec_load": (246, 104),
    "kexec_file_load": (320, 294),
    "syslog": (103, 116),
    "open_by_handle_at": (304, 265),
    "setns": (308, 268),
    "mount": (165, 40),
    "umount2": (166, 39),
    "pivot_root": (155, 41),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fspick": (433, 433),
    "mount_setattr": (442, 442),
    "open_tree_attr": (467, 467),
}
_RENAME_SYSCALLS = (82, 264, 316), (38, 276)
_CLONE, _UNSHARE, _IOCTL, _SECCOMP = (56, 220), (272, 97), (16, 29), (317, 277)
_CLONE3 = 435
_X32_SYSCALL_BIT = 0x40000000
_CLONE_NEWUSER = 0x10000000
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
# Offsets in `struct seccomp_data`. Both architectures are little-endian, so an argument's offset
# is that of its low 32 bits, which are the only ones that the kernel uses for these arguments.
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENT_OFFSETS = 0, 4, (16, 24)
_ACTIONS = {
    "allow": 0x7FFF0000,
    "deny": 0x00050000 | EPERM,
    "unsupported": 0x00050000 | ENOSYS,
    "notify": 0x7FC00000,
    "kill": 0x80000000,
}
_SET_MODE_FILTER, _FLAG_NEW_LISTENER, _FLAG_WAIT_KILLABLE_RECV = 1, 8, 32

# An opcode, its operand, and the labels to jump to if true and if false. None is the next one.
type _Instruction = tuple[int, int, str | None, str | None]


def install_filter(intercepts_renames: bool) -> list[int]:
    """Apply the filter to this process. If `intercepts_renames`, return its listener in a list."""
    machine = os.uname().machine
    code = build_filter(machine, intercepts_renames)
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    number = _SECCOMP[ARCHITECTURES[machine][0]]
    if not intercepts_renames:
        syscalls.invoke_syscall(number, _SET_MODE_FILTER, 0, program)
        return []
    try:
        flags = _FLAG_NEW_LISTENER | _FLAG_WAIT_KILLABLE_RECV
        return [syscalls.invoke_syscall(number, _SET_MODE_FILTER, flags, program)]
    except OSError as error:
        if error.errno != EINVAL:  # The second flag is new in Linux 5.19.
            raise
    return [syscalls.invoke_syscall(number, _SET_MODE_FILTER, _FLAG_NEW_LISTENER, program)]


@cache
def build_filter(machine: str, intercepts_renames: bool) -> bytes:
    """Return the filter for `machine`, which notifies about renames if `intercepts_renames`."""
    index, architecture = ARCHITECTURES[machine]
    labels = {numbers[index]: "deny" for numbers in DENIED_SYSCALLS.values()}
    labels |= {_CLONE[index]: "clone", _UNSHARE[index]: "clone", _IOCTL[index]: "ioctl"}
    # A filter cannot read the flags of `clone3`. After ENOSYS, the C library uses `clone`.
    labels[_CLONE3] = "unsupported"
    if intercepts_renames:
        labels |= dict.fromkeys(_RENAME_SYSCALLS[index], "notify")
    blocks: dict[str, list[_Instruction]] = {
        "start": [
            (_LOAD, _ARCHITECTURE_OFFSET, None, None),
            (_JUMP_IF_EQUAL, architecture, None, "kill"),
            (_LOAD, _NUMBER_OFFSET, None, None),
            *[(_JUMP_IF_EQUAL, number, label, None) for number, label in labels.items()],
            (_JUMP_IF_AT_LEAST, _X32_SYSCALL_BIT, "unsupported", "allow"),
        ],
        "clone": [
            (_LOAD, _ARGUMENT_OFFSETS[0], None, None),
            (_JUMP_IF_SET, _CLONE_NEWUSER, "deny", "allow"),
        ],
        "ioctl": [
            (_LOAD, _ARGUMENT_OFFSETS[1], None, None),
            (_JUMP_IF_EQUAL, _TIOCSTI, "deny", None),
            (_JUMP_IF_EQUAL, _TIOCLINUX, "deny", "allow"),
        ],
    }
    for label, action in _ACTIONS.items():
        blocks[label] = [(_RETURN, action, None, None)]
    return _assemble_blocks(blocks)


def _assemble_blocks(blocks: dict[str, list[_Instruction]]) -> bytes:
    """Return the encoded instructions of `blocks`, with each label replaced by a jump distance."""
    instructions: list[_Instruction] = []
    offsets: dict[str, int] = {}
    for label, block in blocks.items():
        offsets[label] = len(instructions)
        instructions += block
    code = b""
    for next_offset, (opcode, operand, *targets) in enumerate(instructions, 1):
        distances = [offsets[target] - next_offset if target else 0 for target in targets]
        code += struct.pack("HBBI", opcode, *distances, operand)
    return code

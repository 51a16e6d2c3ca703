"""A seeded mutation fuzzer, which keeps the inputs that reach new branches of `vfs`."""

import os
import resource
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from random import Random

import vfs

MAX_ADDED_MEMORY_BYTES = 1 << 30
MAX_INPUT_BYTES = 1 << 16
MONITORING_TOOL_ID = 4
TOKENS = [
    *(b"0", b"-1", b"1e999", b"7" * 11, b"9" * 30, b"null", b"true", b"[]", b'""', b"[" * 2000),
    *(b"\0", b"\x7f", b"\x80", b"\xff" * 8, b"\\udc80", b"\\ud800", b"\\u0000", b"\xef\xbb\xbf"),
    *(b"/", b"..", b"../", b"\n", b"\r\n", b"\\", b" ", b"a" * 300, b"*" * 40, b"**/" * 40),
]


def mutate_input(random, data, other):
    """Return `data` with a few random edits, some of which insert a piece of the input `other`."""
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 4])):
        index = random.randint(0, len(data))
        while index < len(data) and data[index] == 0 and random.random() < 0.9:  # skip padding
            index = random.randint(0, len(data))
        fragment = other[random.randint(0, len(other)) :][: random.randint(1, 40)]
        piece = random.choice([random.randbytes(1), random.choice(TOKENS), fragment, b""])
        replaced_count = random.choice([len(piece), len(piece), 0, random.randint(1, 12)])
        data[index : index + replaced_count] = piece * random.choice([1] * 30 + [100])
    return bytes(data[:MAX_INPUT_BYTES])


@contextmanager
def record_branches():
    """Yield a list that grows whenever the source of `vfs` takes a branch for the first time."""
    monitoring, branches = sys.monitoring, []
    package_directory = os.path.dirname(vfs.__file__)

    def record_branch(code, source, destination):
        if code.co_filename.startswith(package_directory):
            branches.append((code, source, destination))
        return monitoring.DISABLE

    monitoring.use_tool_id(MONITORING_TOOL_ID, "fuzzer")
    events = monitoring.events.BRANCH_LEFT, monitoring.events.BRANCH_RIGHT
    for event in events:
        monitoring.register_callback(MONITORING_TOOL_ID, event, record_branch)
    monitoring.set_events(MONITORING_TOOL_ID, sum(events))
    try:
        yield branches
    finally:
        monitoring.free_tool_id(MONITORING_TOOL_ID)


def limit_memory():
    """Limit the growth of this process's address space. Call this only in a child."""
    page_count = int(Path("/proc/self/statm").read_text().split()[0])
    limit = page_count * resource.getpagesize() + MAX_ADDED_MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def fuzz_function(function, samples, error_types, input_count, seconds=0):
    """Call `function` on mutations of `samples`, `input_count` times and for `seconds`.

    Any exception other than `error_types` propagates, with the input in a note. Return the numbers
    of accepted and of rejected inputs.
    """
    random, corpus = Random(0), list(samples)
    deadline = time.monotonic() + seconds
    accepted_count = rejected_count = 0
    with record_branches() as branches:
        for sample in samples:
            function(sample)
        while accepted_count + rejected_count < input_count or time.monotonic() < deadline:
            data = mutate_input(random, random.choice(corpus), random.choice(corpus))
            branch_count = len(branches)
            try:
                function(data)
                accepted_count += 1
            except error_types:
                rejected_count += 1
            except BaseException as error:
                error.add_note(f"input: {data!r}")
                raise
            if len(branches) > branch_count:
                corpus.append(data)
    return accepted_count, rejected_count

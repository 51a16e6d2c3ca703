"""The three-way merge, with `git merge-file` as the oracle. Set VFS_SOAK=1 for many more cases."""

import os
import random
import subprocess
import sysconfig
import time
from collections import Counter
from functools import cache
from io import BytesIO
from itertools import islice
from pathlib import Path

import pytest
from support.environment import REPOSITORY_ROOT, require_program
from support.repositories import run_git

from vfs._util.merge import MergeResult, is_text, merge_text

IS_SOAK_RUN = os.environ.get("VFS_SOAK") == "1"
SCALE = 30 if IS_SOAK_RUN else 1
SEED = random.randrange(2**32) if IS_SOAK_RUN else 0
REPEATED_LINES = [b"\n", b"}\n", b"{\n", b"    return\n", b"a\n", b"b\n", b"c\rd\n", b"\xff\n"]
WORDS = [b"base", b"guest", b"host"]


def split_lines(data):
    """Return the lines of `data` with their newlines."""
    return BytesIO(data).readlines()


def make_lines(prefix, start, end):
    """Return a distinct line that starts with `prefix` for each number in `range(start, end)`."""
    return [b"%s %d\n" % (prefix, number) for number in range(start, end)]


def merge_with_git(directory, base, guest, host):
    """Return Git's merge of `base`, `guest` and `host`, which are written to `directory`."""
    for name, data in [("base", base), ("guest", guest), ("host", host)]:
        (directory / name).write_bytes(data)
    process = subprocess.run(
        [require_program("git"), "merge-file", "--stdout", "guest", "base", "host"],
        cwd=directory,
        env={
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": str(directory.parent),
        },
        capture_output=True,
    )
    assert 0 <= process.returncode <= 127, process.stderr
    return MergeResult(process.stdout, process.returncode)


def assert_no_line_is_lost(base, guest, host, content):
    """Assert that `content` has every line of `guest` and `host` that `base` lacks."""
    added_lines = {*split_lines(guest), *split_lines(host)} - {*split_lines(base)}
    merged_lines = {line.rstrip(b"\r\n") for line in split_lines(content)}
    assert {line.rstrip(b"\r\n") for line in added_lines} <= merged_lines


def compare_with_git(directory, triples):
    """Assert that each of `triples` merges as Git does in `directory`. Count the outcomes."""
    counts = Counter()
    for index, (base, guest, host) in enumerate(triples):
        content, conflict_count = merge_text(base, guest, host)
        expected = merge_with_git(directory, base, guest, host)
        message = f"seed {SEED}, case {index}, files in {directory}"
        assert min(conflict_count, 127) == expected.conflict_count, message  # an exit status
        # If the base has no newline, Git writes LF markers even into a CRLF file.
        if b"\n" in base or not conflict_count:
            assert content == expected.content, message
        assert content.replace(b"\r", b"") == expected.content.replace(b"\r", b""), message
        assert_no_line_is_lost(base, guest, host, content)
        counts["conflict" if conflict_count else "clean"] += 1
    return counts


@cache
def read_source_files():
    """Return the lines of each top-level module of the standard library that has 30 to 1,500."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    files = [split_lines(path.read_bytes()) for path in paths]
    return [lines for lines in files if 30 <= len(lines) <= 1500]


def generate_source(rng):
    """Return the lines of a real source file that `rng` selects."""
    return rng.choice(read_source_files())


def generate_repetitive_text(rng):
    """Return lines that `rng` draws from a few distinct ones."""
    return rng.choices(REPEATED_LINES[: rng.randint(2, 8)], k=rng.choice([0, 3, 10, 40, 150]))


def edit_lines(rng, lines, edit_count):
    """Return a copy of `lines` with `edit_count` edits that `rng` selects."""
    lines = lines.copy()
    for _ in range(edit_count):
        index = rng.choice([0, len(lines), *[rng.randint(0, len(lines))] * 18])
        length = rng.choice([1, 1, 1, 2, 3, 8, 30])
        source_index = rng.randint(0, len(lines))
        match rng.randrange(6):
            case 0:
                del lines[index : index + length]
            case 1:  # duplicate a block in place
                lines[index:index] = lines[index : index + length]
            case 2:  # copy a block
                lines[index:index] = lines[source_index : source_index + length]
            case 3:  # move a block
                block = lines[source_index : source_index + length]
                del lines[source_index : source_index + length]
                lines[index:index] = block
            case 4:
                lines[index : index + rng.randint(0, 1)] = [rng.choice(REPEATED_LINES)]
            case 5:  # rewrite a block, with some blank lines
                lines[index : index + rng.randint(0, length)] = [
                    b"new %d\n" % rng.getrandbits(40) if rng.random() < 0.85 else b"\n"
                    for _ in range(length)
                ]
    return lines


def generate_triple(rng, generate_base):
    """Return a base from `generate_base` and two sides, which often share edits, using `rng`."""
    base = generate_base(rng)
    shared = edit_lines(rng, base, rng.choice([0, 0, 1, 3]))
    sides = [edit_lines(rng, shared, rng.choice(counts)) for counts in ([0, 1, 2, 6], [1, 2, 4])]
    rng.shuffle(sides)
    return [b"".join(lines) for lines in (base, *sides)]


def vary_newlines(rng, triple):
    """Return `triple`, for which `rng` may select CRLF and remove some final newlines."""
    if rng.random() < 0.4:
        count = rng.choice([-1, -1, -1, 5])
        triple = [data.replace(b"\n", b"\r\n", count) for data in triple]
    probability = rng.choice([0, 0, 0.5, 1])
    return [
        data.removesuffix(b"\n").removesuffix(b"\r") if rng.random() < probability else data
        for data in triple
    ]


def generate_large_triple(rng):
    """Return a triple in which one side needs more than 512 edits, using `rng`."""
    distinct_count = rng.choice([20, 200, 2000])
    base = [b"%d\n" % rng.randrange(distinct_count) for _ in range(1200)]
    guest = base[:200] + rng.sample(base[200:800], rng.randint(400, 600)) + base[800:]
    return [b"".join(lines) for lines in (base, guest, edit_lines(rng, base, 2))]


def iter_history_triples(rng):
    """Yield triples of nearby revisions of the files in this repository, as `rng` selects them."""
    options = ["-c", f"safe.directory={REPOSITORY_ROOT}"]
    log = run_git(REPOSITORY_ROOT, *options, "log", "--format=", "--raw", "--no-abbrev", "-M")
    histories = {}
    for line in reversed(log.splitlines()):
        if line.startswith(b":"):
            fields, *paths = line.split(b"\t")
            _, mode, _, blob_id, _ = fields.decode().split()
            history = histories.pop(paths[0], [])
            histories[paths[-1]] = history + [blob_id] * mode.startswith("100")
    windows = [
        history[index : index + 5]
        for history in histories.values()
        for index in range(len(history) - 2)
    ]
    read_blob = cache(lambda name: run_git(REPOSITORY_ROOT, *options, "cat-file", "blob", name))
    for window in rng.sample(windows, len(windows)):
        blob_ids = [window[index] for index in sorted(rng.sample(range(len(window)), 3))]
        first, second, third = map(read_blob, blob_ids)
        if is_text(first + second + third):
            yield first, second, third  # one side has the other's edits, and more
            yield second, first, third  # a revert
            yield third, second, first


@pytest.mark.parametrize(
    ("generate_base", "case_count"), [(generate_source, 150), (generate_repetitive_text, 400)]
)
def test_generated_edits_merge_as_in_git(tmp_path, generate_base, case_count):
    rng = random.Random(SEED)
    case_count *= SCALE
    triples = (vary_newlines(rng, generate_triple(rng, generate_base)) for _ in range(case_count))
    counts = compare_with_git(tmp_path, triples)
    assert min(counts["clean"], counts["conflict"]) > case_count // 10


def test_large_edits_merge_as_in_git(tmp_path):
    rng = random.Random(SEED)
    compare_with_git(tmp_path, (generate_large_triple(rng) for _ in range(4 * SCALE)))


def test_real_history_merges_as_in_git(tmp_path):
    if not (REPOSITORY_ROOT / ".git").exists() and os.environ.get("CI") != "true":
        pytest.skip("the source tree is not a Git clone")
    rng = random.Random(SEED)
    triples = (vary_newlines(rng, triple) for triple in iter_history_triples(rng))
    counts = compare_with_git(tmp_path, islice(triples, 90 * SCALE))
    assert counts, "no file has three revisions: run `git fetch --unshallow`"


def test_no_added_line_is_lost():
    rng = random.Random(SEED)
    for _ in range(1000 * SCALE):
        triple = vary_newlines(rng, generate_triple(rng, generate_repetitive_text))
        assert_no_line_is_lost(*triple, merge_text(*triple).content)


@pytest.mark.parametrize(
    ("base", "guest", "host", "expected"),
    [
        ("a b c", "A b c", "a b C", "A b C"),
        ("a b c", "A b c", "A b C", "A b C"),
        ("a b", "A b", "a B", "< A b = a B >"),
        ("a b c", "a c", "a B c", "a < = B > c"),
        ("a", "x G y", "x H y", "x < G = H > y"),
        ("a", "G 1 2 3 G", "H 1 2 3 H", "< G 1 2 3 G = H 1 2 3 H >"),
        ("a", "G 1 2 3 4 G", "H 1 2 3 4 H", "< G = H > 1 2 3 4 < G = H >"),
        ("a", "G } } } } G", "H } } } } H", "< G } } } } G = H } } } } H >"),
        ("", "G", "H", "< G = H >"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_markers(base, guest, host, expected, newline):
    markers = {"<": "<<<<<<< guest", "=": "=======", ">": ">>>>>>> host"}
    *triple, content = [
        "".join(markers.get(word, word) + newline for word in text.split()).encode()
        for text in (base, guest, host, expected)
    ]
    assert merge_text(*triple) == MergeResult(content, expected.count("<"))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_marker_after_a_missing_final_newline_starts_a_line(newline):
    triple = [b"a" + newline + last_line for last_line in (b"b", b"G", b"H")]
    expected = b"a\n<<<<<<< guest\nG\n=======\nH\n>>>>>>> host\n".replace(b"\n", newline)
    assert merge_text(*triple) == MergeResult(expected, 1)


@pytest.mark.parametrize("name", ["base", "guest", "host"])
@pytest.mark.parametrize("binary", [b"\0", b"a\n" * 10_000 + b"\0"], ids=["first", "last"])
def test_binary_input_is_rejected(name, binary):
    assert not is_text(binary)
    with pytest.raises(ValueError, match=f"^{name} is not text"):
        merge_text(**{"base": b"", "guest": b"", "host": b"", name: binary})


def test_any_bytes_without_nul_are_text():
    assert is_text(b"")
    assert is_text(bytes(range(1, 256)))


def test_diff_over_the_limits_counts_as_one_edit(tmp_path):
    prefix = make_lines(b"prefix", 0, 5) + [b"\n"] * 3
    suffix = [b"\n"] * 3 + make_lines(b"suffix", 0, 5)
    body = make_lines(b"body", 0, 33_000)
    base = b"".join(prefix + body + suffix)
    guest = b"".join(prefix + body[600::-1] + body[601:-2] + body[:-3:-1] + suffix)
    assert compare_with_git(tmp_path, [(base, guest, b"host\n" + base)]) == {"clean": 1}
    host = base.replace(b"body 9000\n", b"host\n")
    result = merge_text(base, guest, host)
    assert result.conflict_count
    assert result.content.count(b"body 20000\n") == 1
    assert_no_line_is_lost(base, guest, host, result.content)
    assert merge_text(base, guest, b"host\n" + guest).conflict_count == 1


@pytest.mark.parametrize("shape", ["random", "periodic", "alternating"])
def test_adversarial_input_takes_near_linear_time(shape):
    rng = random.Random(SEED)
    count = 500_000 if IS_SOAK_RUN else 40_000
    match shape:
        case "random":
            triple = [b"".join(rng.choices([b"a\n", b"b\n"], k=count)) for _ in range(3)]
        case "periodic":
            triple = [b"a\n" * count, b"a\nb\n" * (count // 2), b"b\na\na\n" * (count // 3)]
        case "alternating":
            triple = [
                b"".join(b"%d\n%s\n" % (n, word) for n in range(count // 2)) for word in WORDS
            ]
    start_time = time.process_time()
    result = merge_text(*triple)
    assert time.process_time() - start_time < count / 2000
    assert_no_line_is_lost(*triple, result.content)

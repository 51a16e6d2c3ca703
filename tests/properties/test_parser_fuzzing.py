"""Our own parsers give a result or a typed error. VFS_FUZZ_SECONDS=600 fuzzes each for longer."""

import io
import json
import os
import re
import signal
import tarfile
import zlib
from contextlib import closing, suppress

import pytest
from support.docx import make_docx, make_paragraph, make_table
from support.environment import DATA_DIRECTORY
from support.fuzzing import fuzz_function, limit_memory
from support.git_samples import replace_file
from support.processes import CHILD_TIMEOUT_SECONDS, run_in_child
from support.repositories import make_repository, run_git
from support.xlsx import make_workbook, serialize_workbook

import vfs
from vfs._util.gitignore.rules import IgnoreRules
from vfs.documents.formats import fill_template, list_placeholders
from vfs.documents.plain import DocumentError
from vfs.testing import plant

FUZZ_SECONDS = float(os.environ.get("VFS_FUZZ_SECONDS", "0"))
INPUT_COUNT = 150
FORMATS_DIRECTORY = DATA_DIRECTORY / "formats"
PATTERNS = [
    b"*.py[cod]\n!keep.pyc\n/build/\n# comment\n",
    b"a/**/b\n\\#x\n[!a-z]?\n[[:alpha:]]*\n**/c/*\ntrailing\\ \n",
]
VALUES = {"name": "A & B", "total": 1.5, "is_due": True, "items": [{"id": 1}, {"id": "x\ny"}]}


def run_fuzzer(function, samples, error_types):
    """Fuzz `function` from `samples` in a child, where each input has a timeout."""

    def call_with_timeout(data):
        signal.alarm(CHILD_TIMEOUT_SECONDS)
        function(data)

    def fuzz_in_child():
        limit_memory()
        return fuzz_function(call_with_timeout, samples, error_types, INPUT_COUNT, FUZZ_SECONDS)

    accepted_count, rejected_count = run_in_child(fuzz_in_child)
    print(f"{accepted_count} inputs accepted, {rejected_count} rejected")
    assert accepted_count > 0
    assert rejected_count > 0


def read_tree(backend):
    """Read every entry of `backend`, continuing after a typed error in one of them."""
    fs = vfs.FileSystem({"/": backend}, max_read_bytes=1 << 24)
    for path in fs.readdir("/", recursive=True):
        with suppress(vfs.FilesystemError):
            fs.stat(path)
            fs.read_file(path)


def repair_tar_checksums(data):
    """Return `data` with a valid checksum in each header, so that its fields are parsed."""
    data = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        if data[start + 257 : start + 262] == b"ustar":
            data[start + 148 : start + 156] = b" " * 8
            data[start + 148 : start + 155] = b"%06o\0" % sum(data[start : start + 512])
    return bytes(data)


def make_tar(tar_format):
    """Return an archive in `tar_format` with a long name and each type of member."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tar_format) as archive:
        for name, member_type in zip(["d", "d/" + "f" * 120, "s", "h"], b"5021", strict=True):
            member = tarfile.TarInfo(name)
            member.type, member.mtime = bytes([member_type]), 1.5
            member.linkname = "d/" + "f" * 120 if name in "sh" else ""
            member.size = 3 if member.isfile() else 0
            archive.addfile(member, io.BytesIO(b"abc"))
    return buffer.getvalue()


def test_tar_reader():
    def load_archive(data):
        lower = plant(vfs.Memory(), {"d/old": b"old"})
        overlay = vfs.load(io.BytesIO(repair_tar_checksums(data)), lower=lower, max_bytes=1 << 24)
        read_tree(overlay.owner())
        vfs.diff(overlay)
        vfs.save(overlay, io.BytesIO())

    samples = [path.read_bytes() for path in sorted(FORMATS_DIRECTORY.glob("*.tar"))]
    samples += [make_tar(tarfile.GNU_FORMAT), make_tar(tarfile.PAX_FORMAT)]
    run_fuzzer(load_archive, samples, vfs.FilesystemError)


def repair_zlib_checksums(data):
    """Return `data` with a valid checksum after each uncompressed zlib stream."""
    repaired = bytearray(data)
    for match in re.finditer(rb"\x78\x01\x01(..)..", data, re.DOTALL):
        end = match.end() + int.from_bytes(match[1], "little")
        repaired[end : end + 4] = zlib.adler32(data[match.end() : end]).to_bytes(4)
    return bytes(repaired)


@pytest.mark.programs
def test_pack_reader(temporary_directory):
    text = bytes(range(256))
    repo = make_repository(temporary_directory, {f"d/{n}": text[n * 9 :] + text for n in range(5)})
    run_git(repo, "-c", "core.compression=0", "repack", "-adfFq")
    (pack_path,) = repo.glob(".git/objects/pack/*.pack")

    def read_pack(data):
        replace_file(pack_path, repair_zlib_checksums(data))
        try:
            backend = vfs.Git(repo)
        except ValueError as error:  # the documented error for an entry of another type
            if str(error) != "revision 'HEAD' is not a commit":
                raise
            return
        with backend:
            read_tree(backend)

    run_fuzzer(read_pack, [pack_path.read_bytes()], vfs.FilesystemError)


def test_overlay_records(temporary_directory):
    def open_journal(data):
        (temporary_directory / ".vfs-overlay").write_bytes(data)
        lower = plant(vfs.Memory(), dict.fromkeys(["read", "merged", "outdated"], b"old\n"))
        with (
            vfs.Host(temporary_directory) as upper,
            closing(vfs.Overlay(lower, upper=upper)) as overlay,
        ):
            vfs.diff(overlay).patch()
            vfs.save(overlay, io.BytesIO())

    for name in "merged", "outdated", "unseen":
        (temporary_directory / name).write_text("new\n")
    samples = [path.read_bytes() for path in sorted(FORMATS_DIRECTORY.glob("*.jsonl"))]
    run_fuzzer(open_journal, samples, vfs.FilesystemError)


@pytest.mark.parametrize("fields", [[0o755, 10**30, 0], [0o755, 0, -(10**30)], [2**64, 0, 0]])
def test_undo_record_out_of_range_is_corrupt(temporary_directory, fields):
    lines = [["sandbox-vfs overlay", 2], ["step", "", *fields]]
    (temporary_directory / ".vfs-overlay").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
    with pytest.raises(vfs.UnexpectedError, match="corrupt"):
        vfs.Overlay(vfs.Memory(), upper=vfs.Host(temporary_directory))


def test_gitignore_patterns():
    backend = plant(vfs.Memory(), dict.fromkeys(["a/x/b", "c/k.pyc", "a" * 200, "É"], b""))

    class PatternError(Exception):
        """`Filtered` has rejected a pattern with its documented `ValueError`."""

    def match_patterns(data):
        for ignores_case in False, True:
            rules = IgnoreRules([], ignores_case).with_file(data)
            for name in "a", "x", "b", "a" * 200, "\udcff":
                rules.is_ignored(name, False)
                rules = rules.enter_directory(name)
        try:
            filtered = vfs.Filtered(backend, hide=os.fsdecode(data).split("\n"))
        except ValueError as error:
            if type(error) is ValueError and "pattern" in str(error):
                raise PatternError from None
            raise
        read_tree(filtered)

    run_fuzzer(match_patterns, PATTERNS, PatternError)


def test_unclosed_brackets_are_scanned_once():
    def parse_pattern():
        return IgnoreRules([], False).with_file(b"[" * 2**20).is_ignored("[", False)

    assert run_in_child(parse_pattern) is False  # A quadratic scan would exceed its timeout.


def make_markdown_template(lines):
    """Return a Markdown file with `lines`."""
    return "\n".join(lines).encode()


def make_docx_template(lines):
    """Return a DOCX file with a paragraph or a table for each of `lines`. `~` separates runs."""
    return make_docx(
        *(
            make_table([make_paragraph(f" {cell}") for cell in line.split("|")])
            if "|" in line
            else make_paragraph(*line.replace("<", "(").split("~"))
            for line in lines
        )
    )


def make_xlsx_template(lines):
    """Return an XLSX file with a row for each of `lines`."""
    cells = {f"A{number}": line for number, line in enumerate(lines[:20], 1)}
    return serialize_workbook(make_workbook(**cells))


def test_template_tags():
    samples = [
        b"0{{ name }} `{{total}}`\n| a |\n|---|\n| {{ name }} |\n```\n{{total}}\n```",
        b"1{na~me}\n{#items}\n{id} {name}\n{/items}\n{#items}{id}|{/items}\n{^is_due}x{/is_due}",
        b"2{name}: {total}\n{table:items.id}\n=SUM(A2:A2)",
    ]
    formats = [
        ("a.md", make_markdown_template),
        ("a.docx", make_docx_template),
        ("a.xlsx", make_xlsx_template),
    ]

    def fill_tags(data):
        path, make_template = formats[sum(data[:1]) % 3]
        text = data[1:].decode(errors="replace")
        template = make_template(re.sub("[\0-\t\v-\x1f\ufffe\uffff]", " ", text).split("\n"))
        list_placeholders(path, template)
        fill_template(path, template, VALUES)

    run_fuzzer(fill_tags, samples, DocumentError)

"""Every manifest format produces the same filesystem, and each error reports its location."""

import json
import pickle
from pathlib import Path

import pytest
from support.repositories import make_repository

import vfs
from vfs.manifest.build import Manifest
from vfs.testing import contents, plant_on_host

HOST_DIRECTORY = "mes données"
HOST_TABLE = {"kind": "host", "root": HOST_DIRECTORY, "follow_symlinks": False}
MOUNTS = [
    {"path": "/", "backend": {"kind": "memory"}},
    {"path": "/docs", "backend": {"kind": "read_only", "inner": HOST_TABLE}},
    {
        "path": "/work",
        "backend": {"kind": "overlay", "upper": {"kind": "memory"}, "lower": HOST_TABLE},
    },
]
TOML = f"""# A comment.
[[filesystem.mounts]]
path = "/"
backend = {{ kind = "memory" }}

[[filesystem.mounts]]
path = "/docs"  # another
backend = {{ kind = "read_only", inner = {{ kind = "host", root = "{HOST_DIRECTORY}" }} }}

[[filesystem.mounts]]
path = "/work"
backend.kind = "overlay"
backend.lower = {{ kind = "host", root = "./{HOST_DIRECTORY}/" }}
"""
OTHER_BLOCKS = r"""
agent "a" {
  prompt = <<-TEXT
    filesystem { " }}
  TEXT
  model = { name = "${env("NAME}")} \" }"
    retry { times = 2 }
  }
  filesystem { enabled = true }
}
# filesystem {
/* " filesystem { */
"""
HCL = f"""{OTHER_BLOCKS}
filesystem {{
  mounts = [
    {{ path = "/", backend = {{ kind = "memory" }} }}, // the root }}
    {{
      path = "/docs"
      backend = {{ kind = "read_only", inner = {{ kind = "host", root = "{HOST_DIRECTORY}" }} }}
    }},
    {{ path = "/work", backend = {{ kind = "overlay", upper = {{ kind = "memory" }},
      lower = {{ kind = "host", root = "{HOST_DIRECTORY}", follow_symlinks = false }} }} }},
  ]
}}
{OTHER_BLOCKS}"""
MANIFEST_FILES = {
    "a.toml": TOML,
    "A.JSON": json.dumps({"filesystem": {"mounts": MOUNTS}}, indent=1, ensure_ascii=False),
    "agent.acl": HCL,
}
BIND_PREFIX = "AGENT__FILESYSTEM__BINDS__"


@pytest.fixture
def write_manifest(temporary_directory):
    """Populate `HOST_DIRECTORY`, and return a function that writes a manifest file next to it."""
    plant_on_host(temporary_directory / HOST_DIRECTORY, {"a.txt": b"text", ".env": b"secret"})

    def write_file(name, text):
        """Write `text` to the file `name`, and return its path."""
        (temporary_directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return temporary_directory / name

    return write_file


def make_manifest(backend, path="/"):
    """Return a manifest that mounts only the table `backend`, at `path`."""
    return {"filesystem": {"mounts": [{"path": path, "backend": backend}]}}


@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
@pytest.mark.parametrize("name", MANIFEST_FILES)
def test_every_format_loads_the_same_mounts_relative_to_the_file(
    write_manifest, name, bom, newline
):
    text = bom + MANIFEST_FILES[name].replace("\n", newline)
    fs = vfs.from_manifest(write_manifest(name, text))
    backend_types = {path: type(backend) for path, backend in fs.mounts.items()}
    assert backend_types == {"/": vfs.Memory, "/docs": vfs.ReadOnly, "/work": vfs.Overlay}
    fs.write_file("/work/a.txt", b"edited")
    assert fs.read_file("/docs/a.txt") == b"text"


@pytest.mark.parametrize("comment", ["# mounts", "// mounts"])
def test_a_carriage_return_ends_an_hcl_comment(write_manifest, comment):
    block = 'filesystem {\rmounts = [{ path = "/a", backend = { kind = "memory" } }]\r}\r'
    assert "/a" in vfs.from_manifest(write_manifest("a.hcl", f"{comment}\r{block}")).mounts


def test_filtered_git_and_fsspec_kinds_and_limits_apply_after_pickling(
    write_manifest, temporary_directory, monkeypatch
):
    make_repository(temporary_directory / "repo", {"committed": b""})
    monkeypatch.chdir(temporary_directory)
    backends = {
        "/small": {"kind": "memory", "max_bytes": 1},
        "/safe": {
            "kind": "filtered",
            "hide": [".env"],
            "inner": {"kind": "host", "root": Path(HOST_DIRECTORY)},
        },
        "/git": {"kind": "git", "repo": "repo", "rev": "HEAD"},
        "/store": {"kind": "fsspec", "url": f"file://{temporary_directory}/{HOST_DIRECTORY}"},
    }
    mounts = [{"path": path, "backend": backend} for path, backend in backends.items()]
    manifest = Manifest({"filesystem": {"mounts": mounts, "cwd": "/safe", "max_open": 0}})
    monkeypatch.chdir("/")
    fs = pickle.loads(pickle.dumps(manifest)).open()
    listings = [fs.readdir(path) for path in (".", "/git", "/store")]
    assert listings == [["a.txt"], ["committed"], [".env", "a.txt"]]
    for exceed_limit in (lambda: fs.write_file("/small/a", b"ab"), lambda: fs.open("a.txt")):
        with pytest.raises(vfs.QuotaExceededError):
            exceed_limit()


def test_later_mounts_take_precedence_and_binds_are_mounted_last(
    write_manifest, temporary_directory, monkeypatch
):
    environ = {
        f"{BIND_PREFIX}10__PATH": "/work",
        f"{BIND_PREFIX}10__ROOT": HOST_DIRECTORY,
        f"{BIND_PREFIX}10__READONLY": "True",
        f"{BIND_PREFIX}9__PATH": "/work",
        f"{BIND_PREFIX}9__ROOT": str(temporary_directory),
        "UNRELATED": "",
        f"{BIND_PREFIX}0__PATH": "/out",
        f"{BIND_PREFIX}0__ROOT": ".",
        f"{BIND_PREFIX}0__FOLLOW_SYMLINKS": "false",
    }
    monkeypatch.chdir(temporary_directory)
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    manifest = {
        "filesystem": {"mounts": [*MOUNTS, {"path": "/docs/", "backend": {"kind": "memory"}}]}
    }
    assert list(vfs.from_manifest(manifest).mounts) == ["/", "/docs", "/work"]
    fs = vfs.from_manifest(manifest, environ=environ)
    assert [type(backend) for backend in fs.mounts.values()] == [
        vfs.Memory,
        vfs.Memory,
        vfs.Host,
        vfs.ReadOnly,
    ]
    assert contents(fs, "/work")["a.txt"] == b"text"


def test_acl_without_mounts_has_only_the_default_root_mount(write_manifest):
    assert list(vfs.from_manifest(write_manifest("agent.acl", OTHER_BLOCKS)).mounts) == ["/"]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"filesytem": {}}, "filesystem: required key is missing; the keys are ['filesytem']"),
        ({"filesystem": {"mount": []}}, "filesystem.mount: unknown key; the keys are mounts"),
        ({"filesystem": {"mounts": {}}}, "filesystem.mounts: value must be a list"),
        ({"filesystem": {"mounts": [1]}}, "filesystem.mounts[0]: value must be a table"),
        ({"filesystem": {"mounts": [{"path": "/"}]}}, "mounts[0].backend: required key is missing"),
        ({"filesystem": {"cwd": "/nowhere"}}, "filesystem.cwd: path not found"),
        ({"filesystem": {"max_open": -1}}, "filesystem: max_open must be from 0"),
        (make_manifest({"kind": "memory"}, "relative"), "mounts[0].path: path is invalid"),
        (make_manifest({}), "mounts[0].backend.kind: required key is missing"),
        (
            make_manifest({"kind": "Host"}),
            "backend.kind: unknown kind 'Host'; the kinds are memory, host",
        ),
        (make_manifest({"kind": "host"}), "backend.root: required key is missing"),
        (make_manifest({"kind": "host", "root": ""}), "backend.root: path is empty"),
        (
            make_manifest({"kind": "read_only", "inner": HOST_TABLE}),
            "backend.inner.root: path not found",
        ),
        (
            make_manifest({"kind": "overlay", "lower": {**HOST_TABLE, "readonly": True}}),
            "lower.readonly: unknown",
        ),
        (make_manifest({**HOST_TABLE, "follow_symlinks": True}), "mount their target instead"),
        (make_manifest({**HOST_TABLE, "follow_symlinks": "false"}), "must be true or false"),
        (
            make_manifest({"kind": "memory", "max_bytes": True}),
            "max_bytes: value must be an integer",
        ),
        (make_manifest({"kind": "filtered", "inner": {"kind": "memory"}, "hide": ["[a"]}), "[a"),
        (make_manifest({"kind": "fsspec", "url": "directory"}), "url: URL must include a protocol"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_manifest_error_reports_its_location(write_manifest, manifest, message):
    path = write_manifest("invalid.json", json.dumps(manifest).replace("mes", "no"))
    with pytest.raises(vfs.ManifestError) as caught:
        vfs.from_manifest(path)
    assert str(caught.value).startswith(f"{path}: filesystem")
    assert message in str(pickle.loads(pickle.dumps(caught.value)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "", "must end in .toml"),
        ("a.toml", "[filesystem]\nmounts = = 1", "line 2"),
        ("a.toml", TOML.encode("utf-16"), "not UTF-8: save"),
        ("a.toml", TOML.encode("cp1252"), "not UTF-8"),
        ("a.json", '{\n// why\n"filesystem": {}}', "line 2: JSON has no comments"),
        ("a.json", '{"filesystem": {}, "filesystem": {}}', "duplicate key 'filesystem'"),
        ("a.json", "[]", "must be an object"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", " " * (9 << 20), "exceeds 8 MiB"),
        ("a.acl", "\n\nfilesystem {\n mounts = = 1\n}", "line 4"),
        ("a.acl", "\nfilesystem {\n mounts = [", "line 2: filesystem { is never closed"),
        ("a.acl", "}", "unmatched closing brace"),
        ("a.acl", "Filesystem {\n mounts = []\n}", "line 1: unexpected Filesystem"),
        ("a.acl", 'a {}\nfilesystem "main" {\n}', "line 2: unexpected filesystem"),
        ("a.acl", "filesystem main {\n}", "without a label"),
        ("a.acl", "file_systems {\n}", "unexpected file_systems"),
        ("a.acl", "filesystem = [{}]", "unexpected filesystem"),
        ("a.acl", "mounts = []", "unexpected mounts"),
        ("a.acl", "filesystem {}\nfilesystem {}", "line 2: duplicate filesystem block"),
        ("a.acl", "agent {\n filesystem {\n mounts = []\n}\n}", "must be a top-level block"),
        ("a.acl", 'filesystem {\n mounts = [{ path = env("P") }]\n}', "mounts[0].path: variables"),
        ("a.acl", 'filesystem {\n cwd = "/${var.a}"\n}', "filesystem.cwd: variables"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_malformed_file_error_reports_the_cause(write_manifest, name, text, message):
    with pytest.raises(vfs.ManifestError) as caught:
        vfs.from_manifest(write_manifest(name, text))
    assert message in str(caught.value)


def test_hcl_escape_sequences_are_decoded(write_manifest, temporary_directory):
    plant_on_host(temporary_directory / 'a "b" \\ é', {"found": b""})
    backend = r'{ kind = "host", root = "a \"b\" \\ \u00e9" }'
    text = 'filesystem = { mounts = [{ path = "/", backend = ' + backend + " }] }"
    assert vfs.from_manifest(write_manifest("a.acl", text)).readdir("/") == ["found"]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"0__PATH": "/a"}, "0__ROOT: required variable is missing"),
        ({"0__PATH": "/a", "0__ROOT": ".", "0__READ_ONLY": "true"}, "0__READ_ONLY: unknown"),
        (
            {"0__PATH": "/a", "0__ROOT": ".", "0__READONLY": "maybe"},
            "0__READONLY: value must be true",
        ),
        ({"0__PATH": "/a", "0__ROOT": ".", "0__READONLY": ""}, "must be true or false, not ''"),
        ({"0__PATH": "/a", "0__ROOT": ".", "0__FOLLOW_SYMLINKS": "true"}, "mount their target"),
        ({"0__PATH": "/a", "0__ROOT": "no such directory"}, "path not found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_bind_raises_manifest_error(variables, message):
    environ = {BIND_PREFIX + name: value for name, value in variables.items()}
    with pytest.raises(vfs.ManifestError, match=f"^{BIND_PREFIX}0") as caught:
        vfs.from_manifest({"filesystem": {}}, environ=environ)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "text",
    ["filesystem" + " " * 10**6, "a {" + "filesystem {" * 50 + "}" * 51],
    ids=["spaces", "nested"],
)
def test_text_that_only_resembles_a_filesystem_block_is_ignored(temporary_directory, text):
    (temporary_directory / "agent.acl").write_text(text)
    assert list(vfs.from_manifest(temporary_directory / "agent.acl").mounts) == ["/"]

"""Package names and versions, and conflicts with the working directory's manifests."""

import json

import pytest
from support.repositories import make_repository
from support.workspaces import raises_definition_error

from vfs.workspace import Workspace
from vfs.workspace.manifest_validation import build_npm_project

PINS = {"python": {"Open_PyXL": "3.1.5"}, "npm": {"decimal.js": "10.6.0"}}


def define_workspace(packages, files=None):
    """Return a definition with `packages` and the seed `files`."""
    return Workspace().with_filesystem(packages=packages, files=files)


def make_package_json(specifier, section="dependencies"):
    """Return seed files whose `package.json` lists decimal.js at `specifier` in `section`."""
    return {"package.json": json.dumps({section: {"other": "1", "decimal.js": specifier}})}


@pytest.mark.parametrize(
    ("kind", "name", "version"),
    [
        ("python", "A_b.c-1", "1.0"),
        ("python", "1a", "2024.1.2.3"),
        ("npm", "@scope/a.b_c-1", "0.0.0"),
        ("npm", "a", "1.0.0-beta.1"),
    ],
)
def test_an_exact_version_is_accepted(kind, name, version):
    assert isinstance(define_workspace({kind: {name: version}}), Workspace)


@pytest.mark.parametrize(
    ("kind", "version"),
    [
        *(
            ("python", version)
            for version in ["1", "1.2.3.4.5", ">=1.0", "1.*", "1.0rc1", "1.0\n", "\u0661.0", 1.5]
        ),
        *(("python", version) for version in ["1.0 --pre", "https://example.invalid/a.whl"]),
        *(
            ("npm", version)
            for version in ["1.0", "1.0.0.0", "^1.0.0", "latest", "1.0.0+b", "01.0.0", "1.0.0-"]
        ),
        *(("npm", version) for version in ["file:../a", "npm:b@1.0.0"]),
    ],
)
def test_inexact_version_is_rejected(kind, version):
    with raises_definition_error(f"packages.{kind}.a", "must be exact"):
        define_workspace({kind: {"a": version}})


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("python", name) for name in ["", "-e", "--index-url", "a b", "a[b]", "é", "../a"]),
        *(("npm", name) for name in ["A", "-g", ".a", "@scope", "a/b", "@a/b/c", "a@1"]),
    ],
)
def test_invalid_package_name_is_rejected(kind, name):
    with raises_definition_error(f"packages.{kind}.{name}", "a name"):
        define_workspace({kind: {name: "1.0.0"}})


def test_packages_structure_and_count_are_validated():
    def make_packages(count):
        """Return `count` Python packages and one npm package."""
        return {"python": {f"p{index}": "1.0" for index in range(count)}, "npm": {"a": "1.0.0"}}

    define_workspace(make_packages(31))
    for field, rule, value in [
        ("packages", "at most 32", make_packages(32)),
        ("packages", "'python' and 'npm'", {"pip": {}}),
        ("packages.npm", "mapping", {"npm": ["a"]}),
        ("packages.python.A.B", "a-b", {"python": {"a_b": "1.0", "A.B": "1.0"}}),
    ]:
        with raises_definition_error(field, rule):
            define_workspace(value)


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "open-pyxl==3.1.5.0\nother==1\n"},
        {"requirements.txt": "open.pyxl[extra] >= 3, < 4  # not ==2\n# open-pyxl==2\n-r more.txt"},
        {"requirements.txt": "open-pyxl==2; python_version < '3'"},
        {"requirements.txt": "open-pyxl==2; os_name ~= 'a'\nopen-pyxl==2; 'a' in extras"},
        {"sub/requirements.txt": "open-pyxl==2", "package.json": "{}"},
        *map(make_package_json, ["10.6.0", "^10.1", ">= 10  < 11", "9 || 10.x", "*", ""]),
    ],
    ids=str,
)
def test_manifest_that_allows_the_version_is_accepted(files):
    assert isinstance(define_workspace(PINS, files), Workspace)


@pytest.mark.parametrize(
    "text",
    [
        "open-pyxl==3.1.4",
        "\ufeffOPEN.pyxl<3\r\n",
        "\r\nother\r\n  open-pyxl \\\r\n ==2 \\\r\n --hash=sha256:00  # pinned\r\n",
        "open-pyxl @ https://example.invalid/a.whl",
    ],
)
def test_requirement_that_excludes_the_version_conflicts(text):
    with raises_definition_error(
        "packages.python.open-pyxl", "3.1.5 conflicts with .* in requirements.txt"
    ):
        define_workspace(PINS, {"requirements.txt": text})


@pytest.mark.parametrize("section", ["dependencies", "devDependencies"])
@pytest.mark.parametrize("specifier", ["10.5.0", "~10.5.0", "^9", "latest", "github:a/b"])
def test_npm_dependency_that_excludes_the_version_conflicts(specifier, section):
    files = {
        "package.json": "\ufeff" + make_package_json(specifier, section)["package.json"] + "\r\n"
    }
    with raises_definition_error(
        "packages.npm.decimal.js", "10.6.0 conflicts with .* in package.json"
    ):
        define_workspace(PINS, files)


@pytest.mark.parametrize("text", ["{", "[]", '{"dependencies": ["a"]}'])
def test_invalid_package_json_is_rejected_only_with_npm_packages(text):
    define_workspace({"python": PINS["python"]}, {"package.json": text})
    with raises_definition_error("packages.npm", "package.json is invalid"):
        define_workspace(PINS, {"package.json": text})


def test_manifests_are_read_from_cwd(temporary_directory):
    base = Workspace(
        make_repository(temporary_directory / "repo", {"old/requirements.txt": b"open-pyxl<3"})
    )
    base.with_filesystem(packages=PINS)
    with raises_definition_error("packages.python.open-pyxl", "conflicts"):
        base.with_filesystem(cwd="old", packages=PINS)


def test_unknown_lock_keys_are_removed():
    allowed_entry = {
        "name": "@scope/b",
        "version": "1.0.0",
        "integrity": "sha512-x",
        "optional": True,
    }
    lock = {"packages": {"node_modules/a": allowed_entry | {"_resolved": "file:a"}}}
    fs = (
        define_workspace({}, make_package_json("1") | {"package-lock.json": json.dumps(lock)})
        .open()
        .fs
    )
    assert build_npm_project({}, fs)["package-lock.json"]["packages"] == {
        "node_modules/a": allowed_entry
    }

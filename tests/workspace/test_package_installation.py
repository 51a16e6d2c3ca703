"""Installing real manifests with pip, npm and bun, under the operator's settings."""

import json
import platform
import subprocess

import pytest
from support.environment import require_program
from support.registry import execute_and_split, serve_directory
from support.repositories import make_repository
from support.workspaces import make_directory, raises_definition_error

import vfs
from vfs.workspace import Workspace
from vfs.workspace.conflicts import find_sandbox_python, satisfies_npm_range

pytestmark = pytest.mark.programs

PRINT_PYTHON_VERSIONS = (
    "python3",
    "-c",
    "import pinned, listed; print(pinned.VERSION, listed.VERSION)",
)
PRINT_NPM_VERSIONS = "node", "-p", "require('pinned') + ' ' + require('listed')"


def open_run(files, **packages):
    """Return a run with the seed `files` and the pins in `packages`, after installing them."""
    return Workspace().with_filesystem(files=files, packages=packages).open(commands=True)


def make_bun_project(temporary_directory, **manifest):
    """Return a `package.json` with `manifest`, and the `bun.lock` that bun writes for it."""
    root = make_directory(temporary_directory, {"package.json": json.dumps(manifest).encode()})
    command = [require_program("bun"), "install", "--lockfile-only", f"--cache-dir={root}/cache"]
    subprocess.run(command, cwd=root, check=True, capture_output=True, timeout=60)
    return {name: (root / name).read_text() for name in ("package.json", "bun.lock")}


def test_included_requirements_and_constraints_are_installed(temporary_directory, registry):
    tree = {
        "app/requirements.txt": b"-i https://pypi.org/simple\n-r ../shared/base.txt # all\n",
        "shared/base.txt": "--requirement=../app/requirements.txt\r\n-c 'max versions.txt'\r\n"
        "listed\r\npinned; python_version >= '3'".encode("utf-16"),
        "shared/max versions.txt": b"listed<2\nunused==1",
    }
    base = Workspace(make_repository(temporary_directory / "repo", tree), package_dir="app")
    run = base.with_filesystem().open(commands=True)
    assert execute_and_split(run, *PRINT_PYTHON_VERSIONS) == ["2.0", "1.0"]
    with raises_definition_error("packages.python.listed", "in shared/max versions.txt, line 1"):
        base.with_filesystem(packages={"python": {"listed": "2.0"}})


def test_hashes_are_verified_beside_a_pin_that_has_none(registry):
    line = "listed==1.0 \\\n  --hash=sha256:{} \\\n  --hash sha256:{}\n  # via nothing\n"
    files = {"requirements.txt": line.format("0" * 64, registry.publish_wheel("listed", "1.0"))}
    run = open_run(files, python={"pinned": "1.0", "listed": "1.0"})
    assert execute_and_split(run, *PRINT_PYTHON_VERSIONS) == ["1.0", "1.0"]
    for pins in {}, {"pinned": "1.0"}:
        with raises_definition_error("packages.python", "DO NOT MATCH THE HASHES"):
            open_run({"requirements.txt": line.format("0" * 64, "1" * 64)}, python=pins)


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("requests=2.0", "'=' is not a version operator; use '==': requests=2.0"),
        ("requests 2.0", "invalid requirement"),
        ("requests=>2.0", "invalid requirement"),
        ("-r missing.txt", "path not found"),
        ("-r ../outside.txt", "in the checkout"),
        ("-c file:///a", "in the checkout"),
        ("a===${HOME}", "no other option"),
        (r"a; os_name == 'x\n\x2dr/a'", "no other option"),
        ("a --hash=md5:00", "no other option"),
    ],
)
def test_invalid_requirement_names_its_line_and_cause(registry, line, rule):
    with raises_definition_error("packages.python", f"requirements.txt, line 3: .*{rule}"):
        open_run({"requirements.txt": f"\nlisted\n{line}"})


def test_marker_is_evaluated_for_the_python_of_the_sandbox():
    command = [find_sandbox_python(), "-c", "import platform; print(platform.python_version())"]
    version = subprocess.check_output(command, text=True).strip()
    for marker_version in {version, platform.python_version()}:
        options = {
            "files": {"requirements.txt": f"a==2.0; python_full_version == '{marker_version}'"},
            "packages": {"python": {"a": "1.0"}},
        }
        if marker_version == version:
            with raises_definition_error("packages.python.a", "conflicts"):
                Workspace().with_filesystem(**options)
        else:
            Workspace().with_filesystem(**options)


def test_ranges_agree_with_npm():
    operators = ["", "=", "v", "=v", "^", "^v", "^ ", "~", "~>", "~> ", "~v", ">", ">= ", "<", "<="]
    operands = ["*", "0", "0.0.3", "1", "1.x", "1.2", "1.2.0", "1.2.0-beta.1", "1.2.0+b", "10.6"]
    ranges = [operator + operand for operator in operators for operand in operands]
    ranges += ["", "1 - 2", "v1.2.0 - v1.3", "9||10.x", ">1  <11", "latest", "github:a/b", "a || 1"]
    versions = ["0.0.3", "0.1.0", "1.2.0-beta.2", "1.2.0", "1.9.9", "2.0.0-0", "10.6.4", "10.7.0"]
    cases = [(version, npm_range) for npm_range in ranges for version in versions]
    script = """
        const npm = require('module').createRequire(require('fs').realpathSync(process.argv[1]));
        const cases = JSON.parse(require('fs').readFileSync(0));
        JSON.stringify(cases.map((pair) => npm('semver').satisfies(...pair, true)));
    """
    command = [require_program("node"), "-p", script, require_program("npm")]
    expected = json.loads(subprocess.check_output(command, input=json.dumps(cases), text=True))
    differences = [
        case
        for case, result in zip(cases, expected, strict=True)
        if satisfies_npm_range(*case) != result
    ]
    assert differences == []


def test_operator_settings_do_not_redirect_or_prevent_installation(registry, monkeypatch, tmp_path):
    (tmp_path / "pip.conf").write_text("[global]\nrequire-virtualenv=1\nprefix=/a\nroot=/b\nuser=1")
    for name, value in {
        "PIP_REQUIRE_VIRTUALENV": "true",
        "PIP_CONFIG_FILE": tmp_path / "pip.conf",
        "PIP_LOG": tmp_path / "pip.log",
        "PIP_NO_BINARY": ":all:",
        "NODE_ENV": "production",
        "NPM_CONFIG_PACKAGE_LOCK": "false",
        "NPM_CONFIG_GLOBAL": "true",
    }.items():
        monkeypatch.setenv(name, str(value))
    lock = {"packages": {"node_modules/listed": {"version": "1.0.0", "dev": True}}}
    files = {
        "package.json": json.dumps({"devDependencies": {"listed": "^v1.0.0"}}),
        "package-lock.json": json.dumps(lock),
    }
    run = open_run(files, python={"pinned": "1.0", "listed": "2.0"}, npm={"pinned": "2.0.0"})
    assert execute_and_split(run, *PRINT_PYTHON_VERSIONS) == ["1.0", "2.0"]
    assert execute_and_split(run, *PRINT_NPM_VERSIONS) == ["2.0.0", "1.0.0"]
    script = "import('pinned').then((module) => console.log(module.default, require('listed')))"
    run.fs.write_file("/tmp/script.cjs", script)
    assert execute_and_split(run, "sh", "-c", "cd /tmp; node script.cjs") == ["2.0.0", "1.0.0"]
    assert vfs.diff(run.overlay) == []


@pytest.mark.parametrize("installer", ["npm", "bun"])
def test_registry_may_serve_tarballs_from_another_origin(temporary_directory, registry, installer):
    with serve_directory(registry.root) as mirror:
        registry.publish_npm("listed", ["1.0.0"], mirror.url)
        registry.publish_npm("pinned", ["2.0.0"], mirror.url, dependencies={"listed": "1"})
        is_bun = installer == "bun"
        files = (
            make_bun_project(temporary_directory, dependencies={"listed": "1"}) if is_bun else {}
        )
        run = open_run(files, npm={"pinned": "2.0.0"})
        assert "/pinned-2.0.0.tgz" in mirror.requested_paths
    assert execute_and_split(run, *PRINT_NPM_VERSIONS) == ["2.0.0", "1.0.0"]


@pytest.mark.parametrize("installer", ["npm", "bun"])
@pytest.mark.parametrize("source", ["url", "directory"])
def test_package_cannot_depend_on_a_url_or_a_path(temporary_directory, registry, source, installer):
    directory = make_directory(temporary_directory, {"package.json": b'{"version": "1.0.0"}'})
    specifier = f"{registry.url}/listed-2.0.0.tgz" if source == "url" else f"file:{directory}"
    is_bun = installer == "bun"
    files = make_bun_project(temporary_directory, dependencies={"listed": "1"}) if is_bun else {}
    registry.publish_npm("pinned", ["1.0.0"], dependencies={"other": specifier})
    with raises_definition_error("packages.npm", "but no path|disabled|file:.* failed to resolve"):
        open_run(files, npm={"pinned": "1.0.0"})
    assert "/listed-2.0.0.tgz" not in registry.requested_paths


@pytest.mark.parametrize("section", ["dependencies", "optionalDependencies", "peerDependencies"])
def test_bun_never_requests_the_url_of_an_indirect_dependency(
    temporary_directory, registry, section
):
    files = make_bun_project(temporary_directory, dependencies={"listed": "1"})
    with serve_directory(registry.root) as other:
        registry.publish_npm(
            "inner", ["1.0.0"], **{section: {"a": f"{other.url}/listed-2.0.0.tgz"}}
        )
        registry.publish_npm("pinned", ["1.0.0"], optionalDependencies={"inner": "1"})
        with raises_definition_error("packages.npm", "but no path"):
            open_run(files, npm={"pinned": "1.0.0"})
        assert other.requested_paths == []


def test_bun_resolves_every_kind_of_dependency_that_the_lock_lacks(temporary_directory, registry):
    files = make_bun_project(temporary_directory, dependencies={"listed": "1"})
    names = [f"optional{index}" for index in range(60)]
    for name in "peer", "aliased", "inner":
        registry.publish_npm(name, ["1.0.0"])
    for name in names:
        registry.publish_npm(name, ["1.0.0"], dependencies={"inner": "1"})
    optional = dict.fromkeys([*names, "missing"], "1") | {"alias": "npm:aliased@1", "listed": "2"}
    registry.publish_npm(
        "pinned", ["1.0.0"], optionalDependencies=optional, peerDependencies={"peer": "1"}
    )
    fs = open_run(files, npm={"pinned": "1.0.0"}).fs
    assert set(fs.readdir("/node_modules")) == {
        *names,
        "alias",
        "inner",
        "listed",
        "peer",
        "pinned",
    }
    assert fs.readdir("/node_modules/pinned/node_modules") == ["listed"]
    with raises_definition_error("packages.npm", "missing"):
        open_run(files, npm={"missing": "1.0.0"})


def test_bun_lock_is_reused_and_no_code_or_setting_of_the_repository_applies(
    temporary_directory, registry
):
    registry.publish_npm("listed", ["1.0.0"])
    files = make_bun_project(
        temporary_directory,
        name="app",
        dependencies={"listed": "^1", "pinned": "^1"},
        devDependencies={"alias": "npm:listed@1"},
        trustedDependencies=["listed"],
    )
    tarball = (registry.root / "listed-1.0.0.tgz").read_bytes()
    metadata = json.loads((registry.root / "listed").read_text())["versions"]["1.0.0"]
    registry.publish_npm("listed", ["1.1.0"])
    packument = json.loads((registry.root / "listed").read_text())
    packument["versions"]["1.0.0"] = metadata
    (registry.root / "listed").write_text(json.dumps(packument))
    files = {
        "package.json": files["package.json"][:-1] + ', "scripts": {"preinstall": "exit 1"}}',
        "bun.lock": "// A comment\r\n"
        + files["bun.lock"].replace(registry.url, f"{registry.url}/x"),
        "bunfig.toml": f'[install]\nregistry = "{registry.url}/x"',
    }
    run = open_run(files, npm={"pinned": "1.0.0"})
    assert execute_and_split(run, *PRINT_NPM_VERSIONS) == ["1.0.0", "1.0.0"]
    assert run.fs.readdir("/node_modules/listed") == ["index.js", "package.json"]
    assert run.fs.readdir("/node_modules/alias") == ["index.js", "package.json"]
    assert not [path for path in registry.requested_paths if path.startswith("/x")]
    (registry.root / "listed-1.0.0.tgz").write_bytes(tarball + b"\0")
    with raises_definition_error("packages.npm", "(?i)integrity"):
        open_run(files)


@pytest.mark.parametrize(
    ("lock", "rule"),
    [
        ({"packages": {"a": ["a@file:../a", {}]}}, "but no"),
        ({"packages": {"a": ["a@github:a/b#0", {}, "0"]}}, "but no"),
        ({"packages": {"a": ["a@1.0.0-a.tgz", "", {}, ""]}}, "but no"),
        ({"packages": {"../a": ["a@1.0.0", "", {}, ""]}}, "but no"),
        ({"packages": {"a": ["a@1.0.0", "", {"dependencies": {"b": "a/b"}}, ""]}}, "but no"),
        ({"workspaces": {"": {}, "packages/a": {}}}, "but no"),
        ({"workspaces": []}, "invalid"),
        ({"lockfileVersion": 99}, "bun cannot read bun.lock"),
    ],
)
def test_invalid_bun_lock_is_rejected(registry, lock, rule):
    require_program("bun")
    lock = {"lockfileVersion": 1, "workspaces": {"": {}}} | lock
    with raises_definition_error("packages.npm", rule):
        open_run({"bun.lock": json.dumps(lock)}, npm={"pinned": "1.0.0"})

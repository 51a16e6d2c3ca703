"""Test what programs get from the host's `/etc`, its network settings and a base interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.environment import require_sandbox, run_python
from support.sandbox import run_shell
from support.virtual_environments import create_environment

import vfs
from vfs.sandbox import etc
from vfs.testing import Symlink, plant_on_host

pytestmark = pytest.mark.programs

CERTIFICATE = "-----BEGIN CERTIFICATE-----\nQUJD\n-----END CERTIFICATE-----\n"
PRIVATE_KEY = "-----BEGIN PRIVATE KEY-----\ncanary\n-----END PRIVATE KEY-----\n"


@pytest.fixture
def fs():
    """Return an in-memory filesystem, and require the sandbox."""
    require_sandbox()
    return vfs.FileSystem({"/workspace": vfs.Memory()}, cwd="/workspace")


@pytest.fixture
def host_etc(temporary_directory, monkeypatch):
    """Return a directory that replaces the host's `/etc`, with "canary" in each secret."""
    tree = {
        "timezone": b"Europe/Prague\n",
        "localtime": Symlink("/usr/share/zoneinfo/Europe/Prague"),
        "java-21/net.properties": b"# password=example\nsetting=1\n",
        "java-21/proxy.properties": b"http.proxyPassword=canary\n",
        "java-21/jmxremote.password": b"role canary\n",
        "java-21/private/file": b"canary\n",
        "ImageMagick-7/policy.xml": b"<policymap/>\n",
        "maven/settings.xml": b"<server><password>canary</password></server>",
        "php/php.ini": b"url = https://user:canary@example.invalid/\n",
        "ssl/openssl.cnf": b"secret = pass:insta\nchallengePassword = A challenge password\n",
        "ssl/certs/server.pem": (CERTIFICATE + PRIVATE_KEY).encode(),
        "pip.conf": b"[global]\nindex-url = https://a.invalid/canary\nproxy = u:canary@b.invalid:1",
        "npmrc": b"//a.invalid/:_authToken=canary\n",
        "gitconfig": b"[http]\nextraHeader = canary\n",
        "environment": b"TOKEN=canary\n",
    }
    directory = plant_on_host(temporary_directory / "etc", tree)
    (directory / "java-21/jmxremote.password").chmod(0o640)
    (directory / "java-21/private").chmod(0o750)
    monkeypatch.setattr(etc, "HOST_DIRECTORY", str(directory))
    return directory


@pytest.mark.parametrize("network", [False, True])
def test_etc_has_public_settings_and_no_secret(fs, host_etc, network):
    script = "cd /etc; cat timezone java-21/net* Image*/* maven/* ssl/openssl.cnf; "
    output = run_shell(fs, script + "readlink localtime; grep -rh '' .; env", network=network)
    assert output.startswith(
        "Europe/Prague\n# password=example\nsetting=1\n<policymap/>\n<settings/>"
    )
    assert "/Prague\n" in output.partition("challenge password")[2]
    assert "canary" not in output
    assert ("PIP_PROXY=b.invalid:1\n" in output) == network


def test_new_session_sees_changed_setting(fs, host_etc):
    assert run_shell(fs, "cat /etc/timezone") == "Europe/Prague\n"
    (host_etc / "new").write_text("UTC\n")
    (host_etc / "new").replace(host_etc / "timezone")
    assert run_shell(fs, "cat /etc/timezone") == "UTC\n"


def test_network_brings_proxy_and_certificates_without_credentials(
    fs, temporary_directory, monkeypatch
):
    bundle = temporary_directory / "bundle.pem"
    bundle.write_text(PRIVATE_KEY + CERTIFICATE)
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    monkeypatch.setenv("https_proxy", "http://user:p@ss/word@proxy.invalid:3128")
    script = 'echo "$https_proxy"; cat "${SSL_CERT_FILE:-/dev/null}"'
    assert run_shell(fs, script) == "\n"
    assert run_shell(fs, script, network=True) == f"http://proxy.invalid:3128\n{CERTIFICATE}"
    env = {"https_proxy": "http://a:b@proxy.invalid"}
    assert run_shell(fs, script, network=True, env=env).startswith("http://a:b@proxy.invalid\n")


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_copy_of_etc_is_removed_at_exit_or_by_next_process(ending):
    source = """import os, vfs
from vfs.sandbox.etc_snapshot import get_etc_snapshot
print(get_etc_snapshot(vfs.FileSystem(), (1, 1), "/", False, {}), flush=True)
"""
    directory = Path(run_python(source + ending))
    if ending:
        run_python(source)
    assert not directory.exists()


@pytest.mark.parametrize("target", ["home", "symlink"])
def test_virtual_environment_cannot_expose_other_directory(fs, temporary_directory, target):
    private = plant_on_host(temporary_directory / "private", {"bin/python": b"", "lib/key": b""})
    tree = {".venv/pyvenv.cfg": f"home = {private}/bin\n".encode()}
    if target == "symlink":
        tree[".venv/bin/python"] = Symlink(f"{private}/bin/python")
    root = plant_on_host(temporary_directory / "root", tree)
    fs.mounts.mount("/workspace", vfs.Overlay(vfs.Host(root)))
    run_shell(fs, 'test ! -e "$1"', private)
    with pytest.raises(ValueError, match="no Python installation"):
        run_shell(fs, "true", toolchains=[root / ".venv"])


def test_base_interpreter_exposes_only_its_own_directories(fs, temporary_directory):
    tree = {"bin/python3.9": b"", "lib/python3.9/os.py": b"", "share/key": b""}
    prefix = plant_on_host(temporary_directory / "local", tree | {"include": Symlink("share")})
    config = f"\ufeffHome = {prefix}/bin\r\n".encode()
    environment = plant_on_host(temporary_directory / "venv", {"pyvenv.cfg": config})
    assert run_shell(fs, 'ls "$1"', prefix, toolchains=[environment]) == "bin\nlib\n"
    fs.mounts.mount("/workspace", vfs.Filtered(vfs.Overlay(vfs.Host(prefix)), hide=["os.py"]))
    with pytest.raises(ValueError, match="inside a Host"):
        run_shell(fs, "true", toolchains=[environment])


def test_missing_base_interpreter_is_an_error(fs, temporary_directory):
    create_environment(temporary_directory, sys.executable)
    python = temporary_directory / ".venv/bin/python"
    python.unlink()
    os.symlink(temporary_directory / "removed/bin/python3", python)
    with pytest.raises(ValueError, match="does not exist"):
        run_shell(fs, "python3 -V", toolchains=[temporary_directory / ".venv"])


def test_hidden_file_of_project_below_usr_is_hidden_at_its_host_path(fs):
    directory = "/usr/share/common-licenses"
    if not os.path.isdir(directory):
        pytest.skip(f"{directory} does not exist")
    hidden_name, *names = sorted(os.listdir(directory))
    backend = vfs.Filtered(vfs.Overlay(vfs.Host(directory)), hide=[f"/{hidden_name}"])
    fs.mounts.mount("/workspace", backend)
    assert sorted(run_shell(fs, 'ls "$1"', directory).split()) == names


@pytest.mark.parametrize("method", ["config", "new", "symlink", "directory", "git"])
def test_guest_cannot_select_another_python_installation(fs, temporary_directory, method):
    tree = {"bin/python3.9": b"", "lib/python3.9/os.py": b""}
    own, other = (plant_on_host(temporary_directory / name, tree) for name in ("own", "other"))
    (other / "pyvenv.cfg").write_text(f"home = {other}/bin\n")
    tree = {".venv/pyvenv.cfg": f"home = {own}/bin\n".encode(), ".venv/bin/python": b""}
    root = plant_on_host(temporary_directory / "root", tree)
    overlay = vfs.Overlay(vfs.Host(root))
    fs.mounts.mount("/workspace", overlay)
    script = {
        "new": 'mkdir /workspace/env; echo "home = $1/bin" > /workspace/env/pyvenv.cfg',
        "directory": 'ln -s "$1" /workspace/env',
        "symlink": 'ln -sf "$1/bin/python3.9" /workspace/.venv/bin/python',
    }.get(method, 'echo "home = $1/bin" > /workspace/.venv/pyvenv.cfg')
    run_shell(fs, f'test -e "$2/lib"; {script}', other, own)
    vfs.commit(overlay, allow_outside_links=True, include_protected=method == "git")
    if method == "git":  # As after a merge of the guest's branch.
        subprocess.run(["sh", "-ec", "git init -q; git add -A"], cwd=root, check=True)
    run_shell(fs, 'test ! -e "$1"', other)

"""Test the scan for the environment files and private keys that the command hides."""

import subprocess

import pytest
from support.environment import require_program
from support.host_trees import add_host_entries
from support.repositories import make_repository

import vfs
from vfs.changes.secrets import find_secret_paths
from vfs.testing import Symlink, plant

KEY = b"-----BEGIN OPENSSH PRIVATE KEY-----\r\n"
CERTIFICATE = b"-----BEGIN CERTIFICATE-----\n" + b"A" * 5000 + b"\n-----END CERTIFICATE-----\n"


def test_secrets_are_found_by_name_or_header():
    secrets = dict.fromkeys([".env", "a/b/.ENV.local", "id_rsa", "config/master.key"], b"") | {
        "tls.PEM": b"\xef\xbb\xbf" + CERTIFICATE + KEY,
        "deploy_key": KEY,
        "id_ed25519_work": KEY,
        ".ssh/github": KEY,
        "putty.ppk": b"PuTTY-User-Key-File-3: ssh-rsa",
        "service-account.json": b'{"private_key": "-----BEGIN PRIVATE KEY-----\\n"}',
    }
    others = dict.fromkeys([".envrc", "id_rsa.pub", "slides.key", "x/.env/bin/python"], b"text")
    others |= {"ca.pem": CERTIFICATE, "parse_key.py": KEY, ".ssh/config": b""}
    assert find_secret_paths(plant(vfs.Memory(), secrets | others)) == sorted(secrets)


@pytest.mark.programs
def test_keys_that_openssl_writes_are_found(temporary_directory):
    for command in [
        "genpkey -algorithm ed25519 -out a.pem",
        "genpkey -algorithm rsa -outform der -out b.der",
        "ecparam -genkey -name prime256v1 -out c.key",
        "req -x509 -key a.pem -subj /CN=test -outform der -out certificate.der",
        "pkey -in a.pem -pubout -out public.pem",
        "pkcs12 -export -nocerts -inkey a.pem -passout pass:test -out d.p12",
    ]:
        arguments = [require_program("openssl"), *command.split()]
        subprocess.run(arguments, cwd=temporary_directory, check=True, capture_output=True)
    assert find_secret_paths(vfs.Host(temporary_directory)) == ["a.pem", "b.der", "c.key", "d.p12"]


@pytest.mark.programs
def test_scan_skips_tracked_files_and_ignored_directories(temporary_directory):
    tree = {".gitignore": b".env\nbuild/\n", ".env.example": b"", "test.pem": KEY}
    root = make_repository(temporary_directory / "repo", tree)
    add_host_entries(root, dict.fromkeys([".env", "a/.env", "build/a/.env", ".git/.env"], b""))
    assert find_secret_paths(vfs.Host(root)) == [".env", "a/.env"]
    assert find_secret_paths(vfs.Host(root / "build")) == ["a/.env"]


def test_symlink_is_listed_with_its_target(temporary_directory):
    tree = {
        ".env": Symlink("conf/production"),
        "conf/production": b"",
        "a/.env": Symlink("../conf"),
    }
    add_host_entries(temporary_directory, tree | {".env.loop": Symlink(".env.loop")})
    assert find_secret_paths(vfs.Host(temporary_directory)) == [".env", "conf/production"]


def test_names_are_matched_in_any_letter_case():
    names = [".env", ".Env.local", ".envrc", "env", "id_rsa", "id_rsa.pub", "master.key"]
    backend = plant(vfs.Memory(), dict.fromkeys(names, b"") | {".env.d/file": b""})
    assert find_secret_paths(backend) == [".Env.local", ".env", "id_rsa", "master.key"]


def test_editor_backups_are_secrets_too():
    names = ["#.env#", ".env.swp", ".env~", "id_rsa~"]
    assert find_secret_paths(plant(vfs.Memory(), dict.fromkeys(names, b""))) == names


def test_an_ignored_directory_is_scanned_without_its_subdirectories():
    tree = {".gitignore": b"keys/", "keys/id_rsa": b"", "keys/package/.env": b""}
    assert find_secret_paths(plant(vfs.Memory(), tree)) == ["keys/id_rsa"]

"""A package index and an npm registry on the loopback interface."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class RecordingRequestHandler(SimpleHTTPRequestHandler):
    """Serves a directory, and records each path in its server's `requested_paths`."""

    def log_message(self, *arguments):
        self.server.requested_paths.append(self.path)


@contextmanager
def serve_directory(root):
    """Yield a server for the directory `root`, with the attributes `url` and `requested_paths`."""
    handler = partial(RecordingRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.requested_paths = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def make_tarball(files):
    """Return a gzipped tar archive of `files`, which maps names to text."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


class Registry:
    """Publishes packages into the directory `root`, which `server` serves."""

    def __init__(self, root, server):
        self.root, self.url, self.requested_paths = root, server.url, server.requested_paths

    def publish_wheel(self, name, version, requirement=None):
        """Publish `name` at `version`, which depends on `requirement`. Return its SHA-256."""
        path = self.root / f"{name}-{version}-py3-none-any.whl"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        with zipfile.ZipFile(path, "w") as wheel:
            dist_info = f"{name}-{version}.dist-info"
            wheel.writestr(f"{name}.py", f"VERSION = {version!r}")
            dependency = f"Requires-Dist: {requirement}\n" if requirement else ""
            wheel.writestr(f"{dist_info}/METADATA", metadata + dependency)
            wheel.writestr(
                f"{dist_info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
            )
            wheel.writestr(f"{dist_info}/RECORD", "")
        return hashlib.sha256(path.read_bytes()).hexdigest()

    def publish_npm(self, name, versions, tarball_url=None, **fields):
        """Publish `versions` of `name` with the manifest `fields`, and an install script.

        The tarballs' addresses start with `tarball_url`, which defaults to the registry's.
        """
        metadata_by_version = {}
        for version in versions:
            manifest = {"name": name, "version": version, "scripts": {"install": "touch ran"}}
            manifest |= fields
            code = f"module.exports = {version!r}"
            data = make_tarball(
                {"package/package.json": json.dumps(manifest), "package/index.js": code}
            )
            (self.root / f"{name}-{version}.tgz").write_bytes(data)
            integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
            url = f"{tarball_url or self.url}/{name}-{version}.tgz"
            metadata_by_version[version] = manifest | {
                "dist": {"tarball": url, "integrity": integrity}
            }
        tags = {"latest": versions[-1]}
        (self.root / name).write_text(
            json.dumps({"name": name, "versions": metadata_by_version, "dist-tags": tags})
        )


def execute_and_split(run, *argv):
    """Execute `argv` in `run`, assert that it succeeds, and return the words of its stdout."""
    result = run.execute(argv)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode().split()

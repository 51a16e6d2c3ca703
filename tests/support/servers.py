"""Real servers on loopback: SeaweedFS for S3, and OpenSSH for SFTP."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from threading import Event, Thread

from support.environment import require_program

LOOPBACK = "127.0.0.1"
START_TIMEOUT_SECONDS = 90
BUCKET = "bucket"
_prefix_numbers = count()


def find_free_ports(port_count):
    """Return `port_count` different ports that nothing listens on."""
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(port_count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def run_server(command, directory, check_ready, **options):
    """Run `command` in `directory` with the `Popen` `options`, until the context exits.

    The server is starting while `check_ready` raises `OSError`. Any other error is raised at once.
    """
    log_path = Path(directory, "log")
    with log_path.open("wb") as log:
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log, **options)
    try:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while True:
            try:
                check_ready()
                break
            except OSError as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    log_tail = log_path.read_text()[-3000:]
                    raise RuntimeError(f"{command[0]} did not start:\n{log_tail}") from error
            time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()


def connect_s3(port, **config):
    """Return an `S3FileSystem` for `port` with dummy credentials and the botocore `config`."""
    from s3fs import S3FileSystem

    return S3FileSystem(
        key="dummy",
        secret="dummy",
        endpoint_url=f"http://{LOOPBACK}:{port}",
        client_kwargs={"region_name": "us-east-1"},
        config_kwargs={"proxies": {}, "defaults_mode": "legacy", **config},
        skip_instance_cache=True,
    )


def make_s3_root():
    """Return a prefix in `BUCKET` that has not been used."""
    return f"{BUCKET}/root{next(_prefix_numbers)}"


@contextmanager
def run_s3_server():
    """Run an S3 server that has the bucket `BUCKET`, and yield its port."""
    program = require_program("weed")
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    credentials = [{"accessKey": "dummy", "secretKey": "dummy"}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}

    def check_ready():
        socket.create_connection((LOOPBACK, ports["s3.port"])).close()
        s3 = connect_s3(ports["s3.port"])
        with suppress(FileExistsError):
            s3.call_s3("create_bucket", Bucket=BUCKET)
        s3.pipe_file(f"{BUCKET}/ready", b"ready")

    with TemporaryDirectory() as directory:
        Path(directory, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(program, "server", "-s3", "-s3.config=s3.json", f"-dir={directory}"),
            *(f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-master.telemetry=false"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=32"),
            *("-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        with run_server(command, directory, check_ready, env={"HOME": directory}):
            yield ports["s3.port"]


class SftpServer:
    """OpenSSH's `sftp-server` behind paramiko's SSH transport, which needs no system account.

    `directory` takes the client's file of known hosts.
    """

    def __init__(self, directory):
        import paramiko

        self.directory = Path(directory)
        self._program = require_program("/usr/lib/openssh/sftp-server")
        self._host_key = paramiko.ECDSAKey.generate()
        self._password = token_hex(16)
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        """Stop accepting connections."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def connect(self, port=None):
        """Return an `SFTPFileSystem` that is connected to the server, or to a proxy on `port`."""
        from fsspec.implementations.sftp import SFTPFileSystem

        return SFTPFileSystem(
            LOOPBACK,
            port=port or self.port,
            username="test",
            password=self._password,
            known_hosts=str(self.directory / "known_hosts"),
            allow_agent=False,
            look_for_keys=False,
            skip_instance_cache=True,
        )

    def _accept_connections(self):
        """Start an SSH transport for each connection, until the listener closes."""
        import paramiko

        server = self

        class Policy(paramiko.ServerInterface):
            def check_auth_password(self, username, password):
                is_valid = password == server._password
                return paramiko.AUTH_SUCCESSFUL if is_valid else paramiko.AUTH_FAILED

            def check_channel_request(self, kind, channel_id):
                return paramiko.OPEN_SUCCEEDED

            def check_channel_subsystem_request(self, channel, name):
                Thread(target=server._serve_channel, args=[channel], daemon=True).start()
                return True

        with suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transport = paramiko.Transport(connection)
                transport.add_server_key(self._host_key)
                transport.start_server(Event(), Policy())

    def _serve_channel(self, channel):
        """Connect `channel` to a new `sftp-server`, until the client disconnects."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

        def copy_responses():
            with suppress(OSError, ValueError, EOFError):
                while data := process.stdout.read1():
                    channel.sendall(data)

        with subprocess.Popen([self._program], umask=0o022, **pipes) as process:
            Thread(target=copy_responses, daemon=True).start()
            while data := channel.recv(65536):
                process.stdin.write(data)
                process.stdin.flush()
            process.kill()

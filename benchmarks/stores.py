"""Workloads that upload 1,000 small files to a real S3 server, through a proxy with latency."""

import atexit
import io
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache, partial
from hashlib import md5
from pathlib import Path

from subject import Subject, make_source_path
from tree import Batch, BenchmarkTree, make_content
from workloads import Round

import vfs
from vfs.testing import plant

TESTS_DIRECTORY = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS_DIRECTORY))

from support import proxies  # noqa: E402
from support.servers import connect_s3, make_s3_root, run_s3_server  # noqa: E402

LATENCY_SECONDS = 0.02
PATHS = [make_source_path(index) for index in range(1000)]

COMMIT = Subject("commit", dict, {}, file_count=0, is_on_tmpfs=True)
S3FS = Subject("s3fs", dict, {}, file_count=0, is_on_tmpfs=True)


@cache
def start_servers() -> tuple[int, int]:
    """Start the S3 server and its proxy, which run until exit, and return their ports.

    In its first 15 seconds the server blocks concurrent writes. The calibration round absorbs that.
    """
    if shutil.which("weed") is None:
        raise vfs.CapabilityUnavailableError(
            "the S3 server `weed` is not on PATH: install SeaweedFS (conda-forge: seaweedfs)"
        )
    stack = ExitStack()
    atexit.register(stack.close)
    port = stack.enter_context(run_s3_server())
    command = [sys.executable, "-I", proxies.__file__, str(port), str(LATENCY_SECONDS)]
    proxy = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    return port, int(stack.enter_context(proxy).stdout.readline())


def upload_files(is_overwrite: bool, tree: BenchmarkTree, batch_size: int) -> Round:
    """Time writing `PATHS` with `vfs.commit` or `S3FileSystem.pipe`, as `tree` selects.

    The files already exist if `is_overwrite`. `batch_size` is ignored.
    """
    direct, s3 = map(connect_s3, start_servers())
    root = make_s3_root()
    files = {f"{root}/{path}": make_content(path) for path in PATHS}
    if is_overwrite:
        direct.pipe(dict.fromkeys(files, b"old"))
    if tree.subject is S3FS:
        yield Batch(partial(s3.pipe, files), 1)
    else:
        archive = io.BytesIO(save_changes(is_overwrite))
        yield Batch(partial(vfs.commit, vfs.load(archive, lower=vfs.Fsspec(s3, root))), 1)
    # The ETag of an object that was uploaded in one part is its MD5 digest.
    etags = {key: info["ETag"] for key, info in direct.find(root, detail=True).items()}
    assert etags == {key: f'"{md5(data).hexdigest()}"' for key, data in files.items()}


@cache
def save_changes(is_overwrite: bool) -> bytes:
    """Return a saved overlay that writes `PATHS`, which its lower has if `is_overwrite`.

    The changes are made over a copy in memory, since each would wait for several requests.
    """
    lower = plant(vfs.Memory(), dict.fromkeys(PATHS if is_overwrite else [], b"old"))
    draft = plant(vfs.Overlay(lower), {path: make_content(path) for path in PATHS})
    vfs.save(draft, archive := io.BytesIO())
    return archive.getvalue()


upload_new_files = partial(upload_files, False)
upload_changed_files = partial(upload_files, True)

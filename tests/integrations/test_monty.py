"""Code in Monty reads and writes a `FileSystem` through `VfsOS`, and nothing else."""

import pytest
from pydantic_monty import Monty, MontyRuntimeError

import vfs
from vfs.integrations.monty import VfsOS

pytestmark = pytest.mark.programs


@pytest.fixture(scope="module")
def pool():
    """Yield a pool of Monty workers."""
    with Monty() as pool:
        yield pool


@pytest.fixture
def run_code(pool, job, forbid_sessions):
    """Yield a function that evaluates source in a session of `pool`, on the files of `job`."""
    with pool.checkout() as session:
        session.feed_run("import os\nfrom pathlib import Path", cwd="/workspace")
        handler = VfsOS(job.fs, env={"MODE": "test"})
        yield lambda source, **inputs: session.feed_run(source, inputs=inputs, os=handler)


def test_code_fixes_repository(run_code, job):
    source = """
for path in Path('.').glob('c*.py'):
    path.write_text(path.read_text().replace('-', '+'))
sorted(path.name for path in Path('/workspace').iterdir())
"""
    assert run_code(source) == [".git", "calc.py", "test_calc.py"]
    job.check_result()


def test_listings_have_the_types_and_prefixes_of_python(run_code):
    source = """
import os
Path('a').mkdir()
Path('a/b').write_text('')
[repr(list(Path(path).iterdir())) for path in ('a', '/workspace/a')] + os.listdir('a')
"""
    assert run_code(source) == ["[PosixPath('a/b')]", "[PosixPath('/workspace/a/b')]", "b"]


def test_files_and_directories_behave_as_in_python(run_code, job):
    source = """
Path('a/b').mkdir(parents=True)
Path('a/b').mkdir(exist_ok=True)
with open('a/b/old', 'w') as file:
    file.write('é')
with open('a/b/old', 'ab') as file:
    file.write(b'!')
Path('a/b/old').rename('a/new')
Path('a/b').rmdir()
with open('a/new') as file:
    text = file.read()
text, Path('a/new').stat().st_size, Path('a').is_dir(), str(Path('link').resolve())
"""
    job.fs.symlink("/workspace/a/new", "/workspace/link")
    assert run_code(source) == ("é!", 3, True, "/workspace/a/new")
    assert job.fs.readdir("/workspace/a") == ["new"]


@pytest.mark.parametrize(
    ("statement", "error_name"),
    [
        ("Path('missing').read_text()", "FileNotFoundError"),
        ("open('missing')", "FileNotFoundError"),
        ("Path('calc.py').mkdir(exist_ok=True)", "FileExistsError"),
        ("Path('.git').mkdir(parents=True)", "FileExistsError"),
        ("Path('.git').read_bytes()", "IsADirectoryError"),
        ("Path('/new').write_text('')", "PermissionError"),
    ],
)
def test_code_catches_builtin_error(run_code, statement, error_name):
    source = f"try:\n    {statement}\nexcept {error_name}:\n    caught = True\ncaught"
    assert run_code(source) is True


def test_code_cannot_leave_the_mounts(run_code, job, temporary_directory):
    canary = temporary_directory / "canary"
    canary.write_text("secret")
    (job.root / "absolute").symlink_to(canary)
    (job.root / "relative").symlink_to("../canary")
    (job.root / "parent").symlink_to("..")
    paths = [str(canary), "../canary", f"../..{canary}", "absolute", "relative", "parent/canary"]
    for path in paths:
        assert run_code("Path(path).exists()", path=path) is False
        for statement in "Path(path).read_text()", "Path(path).write_text('')", "open(path, 'w')":
            with pytest.raises(MontyRuntimeError, match=r"PermissionError|FileNotFoundError"):
                run_code(statement, path=path)
    assert run_code("[str(path) for path in Path('/').rglob('canary')]") == []
    assert run_code("dict(os.environ)") == {"MODE": "test"}
    assert canary.read_text() == "secret"
    assert not vfs.diff(job.fs)

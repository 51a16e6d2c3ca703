"""Test that ordinary programs behave in a session as they do in a real directory."""

import json
import os
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.environment import require_program, require_sandbox
from support.repositories import make_repository
from support.virtual_environments import SYSTEM_PYTHON, create_environment

import vfs
from vfs.testing import Symlink, plant_on_host

pytestmark = pytest.mark.programs

CURL = "curl -sS --retry 50 --retry-delay 0 --retry-max-time 30 --retry-connrefused"


@pytest.fixture(params=["auto", "fuse"])
def driver(request):
    """Return the default driver, and then FUSE."""
    require_sandbox(request.param)
    return request.param


@pytest.fixture
def root(temporary_directory):
    """Return a Git repository that has no identity, and a symlink to outside it."""
    require_program("git")
    tree = {".gitignore": b".venv/\n", "src/app.py": b"VALUE = 1\n", "docs/a": b"a\n"}
    plant_on_host(temporary_directory / "shared", {"conf": b"canary\n"})
    return make_repository(temporary_directory / "root", tree | {"conf": Symlink("../shared/conf")})


@pytest.fixture
def fs(root):
    """Return a filesystem with an overlay of `root` as its working directory."""
    return vfs.FileSystem({"/workspace": vfs.Overlay(vfs.Host(root))}, cwd="/workspace")


@pytest.fixture
def session(fs, driver):
    """Yield a session on `fs`."""
    with vfs.sandbox.Session(fs, driver=driver) as session:
        yield session


def get_output(session, script):
    """Run the shell `script` in `session`, assert success, and return its stripped stdout."""
    result = session.run(["sh", "-ec", script])
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.decode().strip()


def wait_for_output(process, expected):
    """Read from `process` until its output contains `expected`."""
    output, deadline = b"", time.monotonic() + 30
    while expected not in output:
        assert time.monotonic() < deadline, output
        output += process.read_output(timeout=1)


def test_default_driver_needs_no_fuse(fs):
    require_sandbox()
    with vfs.sandbox.Session(fs) as session:
        assert (session.driver, get_output(session, "cat docs/a")) == ("overlayfs", "a")


def test_background_server_and_home_last_for_the_session(session):
    require_program("curl")
    get_output(session, f"{SYSTEM_PYTHON} -m http.server -b 127.0.0.1 8000 > /dev/null 2>&1 &")
    assert get_output(session, f"{CURL} 127.0.0.1:8000/docs/a") == "a"
    get_output(session, "git config --global alias.s status")
    assert get_output(session, "git config --global alias.s") == "status"


def test_git_identity_has_the_lowest_priority(session):
    commit = "git commit -q --allow-empty -m x; git log -1 --format=%an,%cn"
    assert get_output(session, commit) == "Sandbox Guest,Sandbox Guest"
    assert get_output(session, f"git config --global user.name G; {commit}") == "G,G"
    assert get_output(session, f"git config user.name R; {commit}") == "R,R"


def test_untouched_directory_can_be_renamed(session, fs):
    script = f'git mv src lib; {SYSTEM_PYTHON} -c \'import os; os.rename("docs", "manual")\''
    assert "R  src/app.py -> lib/app.py" in get_output(session, f"{script}; git status -s")
    assert fs.read_file("lib/app.py") + fs.read_file("manual/a") == b"VALUE = 1\na\n"
    assert not fs.exists("src")
    assert not fs.exists("docs")


def test_touched_file_is_never_older_than_earlier_write(session, fs):
    script = "for i in $(seq 100); do echo 1 > in; touch stamp; [ in -nt stamp ] && echo $i; done"
    assert get_output(session, f"{script}; true") == ""
    assert fs.stat("stamp").mtime_ns >= fs.stat("in").mtime_ns


def test_new_files_have_distinct_inode_numbers_in_node(fs, driver):
    script = """console.log(JSON.stringify([..."abcd"].map(name => {
        fs.writeFileSync(name, ""); return fs.statSync(name).ino })))"""
    result = vfs.sandbox.run(fs, ["node", "-e", script], driver=driver, toolchains=find_node())
    numbers = json.loads(result.stdout)
    assert len(set(numbers)) == 4
    assert max(numbers) < 2**53


def find_node():
    """Return the toolchains that provide Node.js."""
    return [os.path.dirname(os.path.dirname(os.path.realpath(require_program("node"))))]


def test_archive_with_hard_link_is_extracted(session, fs, root, temporary_directory):
    source = plant_on_host(temporary_directory / "source", {"a": b"text\n"})
    os.link(source / "a", source / "b")
    with tarfile.open(root / "links.tar", "w") as archive:
        archive.add(source, "out")
    assert get_output(session, "tar xf links.tar; cat out/a out/b") == "text\ntext"
    assert fs.read_file("out/a") == fs.read_file("out/b") == b"text\n"


def test_fifo_carries_data(session):
    assert get_output(session, "mkfifo pipe; echo x > pipe & cat pipe") == "x"


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_process_pool_works_with_tmp_on_the_filesystem(fs, driver, start_method):
    fs.mounts.mount("/tmp", vfs.Memory())
    script = f"""import multiprocessing
with multiprocessing.get_context({start_method!r}).Pool(2) as pool: print(pool.map(abs, [-1, 2]))"""
    result = vfs.sandbox.run(fs, [SYSTEM_PYTHON, "-c", script], driver=driver)
    assert (result.stdout, result.stderr) == (b"[1, 2]\n", b"")


def test_unlinked_file_can_be_reopened_and_touched(session):
    script = """import os, tempfile
file = tempfile.TemporaryFile(dir=".", buffering=0); file.write(b"text")
os.utime(file.fileno(), (5, 7))
print(os.fstat(file.fileno()).st_mtime, open(f"/dev/fd/{file.fileno()}").read())"""
    result = session.run([SYSTEM_PYTHON, "-c", script])
    assert (result.stdout, result.stderr) == (b"7.0 text\n", b"")


def test_java_compiles_and_loads_its_security_settings(session, fs):
    require_program("/usr/bin/javac")
    body = 'System.out.println(java.security.MessageDigest.getInstance("SHA-256").digest().length);'
    fs.write_file(
        "A.java", f"class A {{ public static void main(String[] a) throws Exception {{ {body} }} }}"
    )
    assert get_output(session, "javac A.java; java A") == "32"


def test_host_name_and_accounts_resolve(session):
    script = """import grp, os, pwd, socket
print(socket.gethostbyname(socket.gethostname()), pwd.getpwuid(0).pw_name,
      pwd.getpwnam("nobody").pw_uid, pwd.getpwuid(os.getuid()).pw_dir == os.environ["HOME"],
      grp.getgrgid(os.getgid()).gr_gid == os.getgid())"""
    result = session.run([SYSTEM_PYTHON, "-c", script])
    assert (result.stdout, result.stderr) == (b"127.0.0.1 root 65534 True True\n", b"")


@pytest.mark.parametrize("python", [SYSTEM_PYTHON, sys.executable])
def test_own_virtual_environment_sees_edits(fs, root, driver, python):
    version = create_environment(root, python)
    fs.write_file("src/app.py", "VALUE = 2\n")
    with vfs.sandbox.Session(fs, driver=driver) as session:
        assert get_output(session, ".venv/bin/python -V; .venv/bin/show") == f"{version}\n2"


def test_toolchain_brings_base_interpreter_and_editable_install(fs, root, driver, monkeypatch):
    version = create_environment(root, sys.executable)
    monkeypatch.chdir(root)
    fs.write_file("src/app.py", "VALUE = 2\n")
    with vfs.sandbox.Session(fs, driver=driver, toolchains=[".venv"]) as session:
        assert get_output(session, "python3 -V; show") == f"{version}\n2"
        assert session.run(["touch", f"{root}/.venv/new"]).returncode == 1


def test_tracked_symlink_to_outside_is_added_but_not_followed(session):
    script = "echo > new; git add -A; git status -s; readlink conf; test ! -e conf"
    assert get_output(session, script) == "A  new\n../shared/conf"


def test_watcher_sees_edit_from_python(fs, driver):
    script = "fs.watch('src', (_, name) => console.log('changed', name)); console.log('ready')"
    with vfs.sandbox.Session(fs, driver=driver, toolchains=find_node()) as session:
        watcher = session.start_process(["node", "-e", script])
        wait_for_output(watcher, b"ready")
        fs.write_file("src/app.py", "VALUE = 2\n")
        wait_for_output(watcher, b"changed app.py")


def test_install_test_serve_reload_fork_and_commit(fs, root, driver):
    require_program("curl")
    npm = require_program("npm")
    manifest = {"type": "module", "dependencies": {"double": "file:vendor/double"}}
    files = {
        "package.json": json.dumps(manifest),
        "vendor/double/package.json": '{"name": "double", "version": "1.0.0"}',
        "vendor/double/index.js": "module.exports = value => 2 * value",
        "answer.js": "import double from 'double'; export default double(1)",
        "answer.test.js": "import answer from './answer.js'; process.exit(+(answer != 42))",
        "server.js": """import http from 'http'; import answer from './answer.js'
            http.createServer((_, response) => response.end(`${answer}`))
                .listen(3000, '127.0.0.1', () => console.log(`serving ${answer}.`))""",
        ".gitignore": "node_modules/\npackage-lock.json\n",
    }
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(content)
    options = {"driver": driver, "toolchains": [*find_node(), os.path.dirname(npm) + "/.."]}
    with vfs.sandbox.Session(fs, **options) as session:
        get_output(session, "npm install --offline --install-links --no-audit --no-fund")
        assert session.run(["node", "answer.test.js"]).returncode == 1
        server = session.start_process(["node", "--watch", "server.js"])
        wait_for_output(server, b"serving 2.")
        fs.write_file("answer.js", files["answer.js"].replace("(1)", "(5)"))
        wait_for_output(server, b"serving 10.")
        assert get_output(session, f"{CURL} 127.0.0.1:3000") == "10"
    attempts = [fs.fork() for _ in range(3)]
    for value, attempt in enumerate(attempts, 20):
        attempt.write_file("answer.js", files["answer.js"].replace("(1)", f"({value})"))
    with ThreadPoolExecutor(3) as pool:
        argv = ["node", "answer.test.js"]
        results = pool.map(lambda attempt: vfs.sandbox.run(attempt, argv, **options), attempts)
        assert [result.returncode for result in results] == [1, 0, 1]
    changes = vfs.commit(attempts[1], gitignore=True)
    assert [change.path for change in changes] == ["/workspace/answer.js"]
    assert "double(21)" in (root / "answer.js").read_text()
    assert not (root / "node_modules").exists()

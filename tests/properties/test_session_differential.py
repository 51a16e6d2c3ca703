"""Random scripts, Python calls and host edits have the same effect in a session and on a disk.

VFS_SOAK=1 takes more steps and seeds.
"""

import os
import random
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from support.environment import require_sandbox

import vfs

pytestmark = pytest.mark.programs

IS_SOAK_RUN = os.environ.get("VFS_SOAK") == "1"
STEP_COUNT = 300 if IS_SOAK_RUN else 50
SEEDS = range(12 if IS_SOAK_RUN else 1)
# Times that a step sets are below this one, and all others are the time of a change.
MAX_EXPLICIT_TIME = 1_000_000
NAMES = "abcd"
SHELL_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}
# `mv` would hide EXDEV by copying.
RENAME = "perl -e 'rename($ARGV[0], $ARGV[1]) or die $!'"
COMMANDS = (
    "echo {number} > {file}",
    "echo {number} >> {file}",
    "echo {number} > {path}",
    "cat {file}",
    "mkdir -p {path}",
    "mkdir -p {path}/a && echo {number} > {path}/a/b",
    "rm -f {file}",
    "rm -rf {existing}",
    "rmdir {directory}",
    RENAME + " {existing} {path}",
    RENAME + " {directory} {path}",
    RENAME + " {file} {file2}",
    RENAME + " {file} tmp && " + RENAME + " {file2} {file} && " + RENAME + " tmp {file2}",
    RENAME + " {directory} tmp && mkdir {directory} && echo {number} > {directory}/c; rm -rf tmp",
    "rm -rf {directory} && mkdir {directory} && echo {number} > {directory}/b",
    "rm -rf {existing} && echo {number} > {existing}",
    "echo {number} > tmp && mv -T tmp {file}; rm -f tmp",
    "cp -rT {directory} tmp && rm -rf {path} && mv -T tmp {path}; rm -rf tmp",
    "ln -sfT {name} {path}",
    # Root could still search a directory with such a mode on the disk, but programs cannot.
    "[ -d {file} ] || chmod {file_mode} {file}",
    "chmod {directory_mode} {directory}",
    "touch -c -h -d @{time} {existing}",
    "truncate -c -s {size} {file}",
)
LIST_TREE = (
    "find . -mindepth 1 -name bulk -prune -o -printf '%p %y %m %l\\n' | sort;"
    "find . -name bulk -prune -o -type f -print0 | sort -z | xargs -0r cksum"
)


def read_disk(root, skipped_name=None):
    """Return the mode, content and explicit mtime of each entry below `root`, by path.

    Directories with `skipped_name` are omitted.
    """
    entries = {}
    for directory, directories, files in os.walk(root):
        directories[:] = [name for name in directories if name != skipped_name]
        for path in (Path(directory, name) for name in directories + files):
            stats = path.lstat()
            content = (
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            )
            entries[str(path.relative_to(root))] = describe(
                stats.st_mode, content, stats.st_mtime_ns
            )
    return entries


def read_filesystem(fs):
    """Return the result of `read_disk` for the working directory of `fs`."""
    entries = {}
    for path in fs.readdir(".", recursive=True):
        stats = fs.lstat(path)
        content = (
            fs.raw.readlink(path) if stats.is_symlink() else stats.is_file() and fs.read_file(path)
        )
        entries[path] = describe(stats.mode, content, stats.mtime_ns)
    return entries


def describe(mode, content, mtime_ns):
    """Return `mode`, `content` and, if a step has set it, `mtime_ns`."""
    return stat.filemode(mode), content, mtime_ns if mtime_ns < MAX_EXPLICIT_TIME * 10**9 else None


def create_tree(root):
    """Create the initial files in `root`, with enough of them that a `Memory` is mirrored."""
    for path in "a/a/a", "a/a/b", "a/b", "b/c/d", "b/a", "c", *(f"bulk/{n}" for n in range(70)):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(path)
    (root / "a/c").symlink_to("b")
    (root / "c").chmod(0o755)


def create_backend(kind, root):
    """Return the backend of the `kind` that has the files of `root`."""
    if kind == "memory":
        fs = vfs.FileSystem()
        for path, (mode, content, _) in sorted(read_disk(root).items()):
            if mode[0] == "d":
                fs.mkdir(path)
            elif mode[0] == "l":
                fs.raw.symlink(content, path)
            else:
                fs.write_file(path, content, permissions=0o755 if "x" in mode else None)
        return fs.mounts["/"]
    if kind == "git":
        script = "git init -q && git add -A && git -c user.name=n -c user.email=e commit -qm m"
        subprocess.run(script, shell=True, cwd=root, check=True, env=SHELL_ENVIRONMENT)
        return vfs.Overlay(vfs.Git(root))
    overlay = vfs.Overlay(vfs.Host(root))
    patterns = {"host": [], "literal": ["/bulk/secret"], "wildcard": ["*.pem"]}[kind]
    return vfs.Filtered(overlay, hide=patterns) if patterns else overlay


class Comparison:
    """Applies steps chosen by `seed` to `session`, and to the real directory `disk`."""

    def __init__(self, session, disk, host, seed):
        self.session, self.fs, self.disk, self.host = session, session.fs, disk, host
        self.random = random.Random(seed)
        self.history = []

    def choose_values(self):
        """Return random values for the fields of a command."""
        choice, entries = self.random.choice, read_disk(self.disk, "bulk")
        paths = sorted(entries)
        files = [path for path in paths if entries[path][0][0] == "-"] or ["a"]
        directories = [path for path in paths if entries[path][0][0] == "d"]
        parent = choice(["", *(f"{path}/" for path in directories if path.count("/") < 3)])
        return {
            "path": parent + choice(NAMES),
            "existing": choice(paths or ["a"]),
            "file": choice(files),
            "file2": choice(files),
            "directory": choice(directories or ["a"]),
            "name": choice(NAMES),
            "number": self.random.randrange(1000),
            "size": self.random.randrange(9000),
            "time": self.random.randrange(1, MAX_EXPLICIT_TIME),
            "file_mode": choice(["600", "644", "755", "664"]),
            "directory_mode": choice(["700", "755", "775"]),
        }

    def run_script(self, script):
        """Run `script` on both sides, and compare the output and the trees."""
        self.history.append(script)
        argv = ["sh", "-c", f"umask 022; ({script}) 2>&1; echo $?; {LIST_TREE}"]
        expected = subprocess.run(argv, cwd=self.disk, env=SHELL_ENVIRONMENT, capture_output=True)
        result = self.session.run(argv, env=SHELL_ENVIRONMENT)
        history = "\n".join(line[:400] for line in self.history[-6:])
        assert (result.stdout.decode(), result.stderr) == (expected.stdout.decode(), b""), history
        assert read_filesystem(self.fs) == read_disk(self.disk), history

    def run_random_script(self):
        """Run a few random commands."""
        commands = self.random.choices(COMMANDS, k=self.random.randint(1, 4))
        self.run_script("; ".join(command.format(**self.choose_values()) for command in commands))

    def call_python(self):
        """Make one random call on `fs`, and the same one on the disk."""
        values, fs, disk = self.choose_values(), self.fs, self.disk
        path, file, existing = values["path"], values["file"], values["existing"]
        content, time_ns = str(values["number"]), values["time"] * 10**9
        calls = {
            "write": (
                lambda: fs.write_file(file, content),
                lambda: (disk / file).write_text(content),
            ),
            "create": (
                lambda: fs.write_file(path, content),
                lambda: (disk / path).write_text(content),
            ),
            "mkdir": (lambda: fs.mkdir(path), lambda: (disk / path).mkdir()),
            "symlink": (lambda: fs.raw.symlink("a", path), lambda: (disk / path).symlink_to("a")),
            "rename": (
                lambda: fs.rename(existing, path),
                lambda: (disk / existing).rename(disk / path),
            ),
            "chmod": (lambda: fs.chmod(file, 0o700), lambda: (disk / file).chmod(0o700)),
            "remove": (
                lambda: fs.rm(existing, recursive=True),
                lambda: remove_entry(disk / existing),
            ),
            "times": (
                lambda: fs.raw.set_times(file, time_ns, time_ns),
                lambda: os.utime(disk / file, ns=(time_ns, time_ns)),
            ),
        }
        name = self.random.choice(sorted(calls))
        self.history.append(f"# {name} {values}")
        assert get_errno(calls[name][0]) == get_errno(calls[name][1]), self.history[-1]

    def commit_and_edit_host(self):
        """Commit, so that `fs` follows the host, and then make the same edit there and on disk."""
        vfs.commit(self.fs, force=True, allow_outside_links=True)
        self.history.append("# commit")
        shutil.rmtree(self.disk)  # A commit applies the umask and sets new times.
        shutil.copytree(self.host, self.disk, symlinks=True)
        if self.random.random() < 0.5:
            self.run_script(":")
        for command in self.random.choices(COMMANDS, k=3):
            script = command.format(**self.choose_values())
            self.history.append(f"# on the host: {script}")
            for directory in self.host, self.disk:
                subprocess.run(
                    script, shell=True, cwd=directory, env=SHELL_ENVIRONMENT, capture_output=True
                )

    def overflow_event_queue(self):
        """Cause more events than inotify queues, and then make changes that it cannot report."""
        event_count = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
        flood = (
            f'perl -e \'utime(undef, undef, $_ % 2 ? "bulk/0" : "bulk/1") for 0..{event_count}\''
        )
        self.run_script("touch bulk/0 bulk/1")
        commands = (command.format(**self.choose_values()) for command in COMMANDS[::2])
        self.run_script("; ".join([flood, *commands]))


def remove_entry(path):
    """Remove the host's `path`, with everything below it."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def get_errno(function):
    """Call `function`, and return the errno of its error or None."""
    try:
        function()
    except OSError as error:
        return error.errno
    return None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["memory", "host", "git", "literal", "wildcard"])
def test_session_matches_disk(tmp_path, kind, seed):
    require_sandbox("overlayfs")
    disk, host = tmp_path / "disk", tmp_path / "host"
    create_tree(disk)
    create_tree(host)
    fs = vfs.FileSystem({"/workspace": create_backend(kind, host)}, cwd="/workspace")
    with vfs.sandbox.Session(fs, driver="overlayfs") as session:
        comparison = Comparison(session, disk, host, f"{kind}{seed}")
        for step in range(STEP_COUNT):
            choice = comparison.random.random()
            if step % 100 == 25:
                comparison.overflow_event_queue()
            elif choice < 0.3:
                comparison.call_python()
            elif choice < 0.45 and kind not in ("memory", "git"):
                comparison.commit_and_edit_host()
            else:
                comparison.run_random_script()
        comparison.run_script(":")
    with vfs.sandbox.Session(fs, driver="overlayfs") as comparison.session:
        comparison.run_script(":")

"""A seeded state machine in which a guest and a user edit one repository, each with tagged lines.

Its invariant is that no tagged line disappears from both the host and the overlay, unless a party
that had seen the line removed it, or it was explicitly discarded, forced or undone. Undo records do
not count as retaining a line, or they would hide every overwrite.
"""

import io
import re
import shutil
import subprocess
from collections import Counter
from contextlib import suppress
from random import Random

import vfs
from support.repositories import make_repository, run_git
from vfs.core.observation import unobserved_reads

PATHS = ["a.txt", "b.txt", "src/c.txt", "src/d.txt", "new.txt", "other/e.txt"]
TRACKED_PATHS = PATHS[:3]
MOUNT = "/workspace"
# A program's lookup of this path makes the user edit a file at that very moment.
TRIGGER_PATH = "/trigger"

STEP_WEIGHTS = {
    "user_edit": 18,
    "user_delete": 1,
    "user_git_commit": 0.5,
    "guest_read": 12,
    "guest_overwrite": 16,
    "guest_append": 5,
    "guest_delete": 2,
    "guest_rename": 2,
    "guest_search": 2,
    "program_read": 5,
    "program_overwrite": 7,
    "sandbox_edit": 1.5,
    "apply_diff": 2,
    "merge": 5,
    "commit": 8,
    "partial_commit": 2,
    "forced_commit": 0.5,
    "interrupted_commit": 2,
    "discard": 3,
    "undo": 2,
    "restart": 3,
}


def find_tags(content):
    """Return the tags in the bytes `content`."""
    return set(re.findall(rb"<\w+>", content))


def read_tags(directory):
    """Return the tags in the files that the machine edits below the host `directory`."""
    paths = [directory / path for path in PATHS]
    return find_tags(b"".join(path.read_bytes() for path in paths if path.exists()))


class Collaboration:
    """One repository in `directory`, with steps drawn from `seed` by `weights`."""

    def __init__(self, directory, seed, weights=STEP_WEIGHTS):
        self.random = Random(seed)
        self.directory, self.weights = directory, weights
        self.history, self.outcome_counts = [], Counter()
        self.tag_count = 0
        self.required_tags = set()
        self.seen_tags = set()  # by the guest
        self.remembered, self.program_remembered = {}, {}
        self.undoable_commits = []
        self.trigger_edit = None
        self.root = directory / "repo"
        make_repository(self.root, {path: self.make_lines("u", 12) for path in TRACKED_PATHS})
        (self.root / PATHS[3]).write_bytes(self.make_lines("u", 12))
        self.upper = None
        if seed % 3 == 0:
            (directory / "upper").mkdir()
            self.upper = vfs.Host(directory / "upper")
        self.mount_overlay(vfs.Overlay(vfs.Host(self.root), upper=self.upper))

    def run_steps(self, step_count):
        """Take `step_count` random steps, and check the invariant after each."""
        for name in self.random.choices(list(self.weights), self.weights.values(), k=step_count):
            path = self.random.choice(PATHS)
            self.history.append(f"{name} {path}")
            getattr(self, name)(path)
            self.assert_retained(self.read_retained_tags())

    def read_retained_tags(self):
        """Return the tags that are on the host or in the guest's uncommitted work."""
        return read_tags(self.root) | self.read_upper_tags(PATHS)

    def assert_retained(self, tags, among=None):
        """Assert that `tags` has each required tag, or each that is also in `among`."""
        lost_tags = (self.required_tags if among is None else self.required_tags & among) - tags
        assert not lost_tags, f"lost {sorted(lost_tags)} after " + ", ".join(self.history[-40:])

    def mount_overlay(self, overlay):
        """Make `overlay` the guest's."""
        self.overlay = overlay
        self.fs = vfs.FileSystem({"/": vfs.Memory(), MOUNT: overlay}, cwd=MOUNT)

    def make_lines(self, party, line_count=1):
        """Return `line_count` lines, each with a new tag of `party` that must not be lost."""
        tags = [f"<{party}{self.tag_count + index}>".encode() for index in range(line_count)]
        self.tag_count += line_count
        self.required_tags.update(tags)
        return b"".join(tag + b"\n" for tag in tags)

    def edit_content(self, party, content):
        """Return `content` with a line of `party` inserted, which may replace another."""
        lines = content.splitlines(keepends=True)
        index = self.random.randint(0, len(lines))
        lines[index : index + self.random.choice([0, 0, 1])] = [self.make_lines(party)]
        return b"".join(line for line in lines if line.startswith(b"<") and b"<<" not in line)

    def read_upper_tags(self, paths):
        """Return the tags in the overlay's own copies of `paths`."""
        upper, tags = self.overlay.upper.owner(), set()
        for path in paths:
            with suppress(FileNotFoundError):
                tags |= find_tags(upper.read_file(path, 2**30))
        return tags

    def peek_file(self, path):
        """Return what the guest would find at `path`, without letting the overlay know."""
        with unobserved_reads(), suppress(vfs.NotFoundError):
            return self.fs.read_file(path)
        return None

    def forget_paths(self, paths):
        """Have the guest start afresh at `paths`, as it must after a discard or a merge."""
        for path in paths:
            self.remembered.pop(path, None)
        self.program_remembered.clear()

    # The user

    def user_edit(self, path):
        file = self.root / path
        file.parent.mkdir(exist_ok=True)
        old_content = file.read_bytes() if file.exists() else b""
        content = self.edit_content("u", old_content)
        self.required_tags -= find_tags(old_content) - find_tags(content)
        if self.random.random() < 0.5:
            file.write_bytes(content)
        else:
            (self.directory / "saved").write_bytes(content)
            (self.directory / "saved").replace(file)

    def user_delete(self, path):
        with suppress(FileNotFoundError):
            self.required_tags -= find_tags((self.root / path).read_bytes())
            (self.root / path).unlink()

    def user_git_commit(self, path):
        run_git(self.root, "commit", "--all", "--allow-empty", "--message=edit")

    # The guest, through calls

    def guest_read(self, path):
        self.remembered.pop(path, None)
        with suppress(vfs.NotFoundError):
            self.remembered[path] = self.fs.read_file(path)
            self.seen_tags |= find_tags(self.remembered[path])

    def guest_search(self, path):
        self.peek_file(path)

    def guest_overwrite(self, path):
        if path not in self.remembered:
            self.guest_read(path)
        self.remembered[path] = self.overwrite_file(path, self.remembered.get(path, b""))

    def overwrite_file(self, path, old_content):
        """Write an edit of `old_content`, which may be stale, to `path`, and return it."""
        content = self.edit_content("g", old_content)
        removed_tags = find_tags(old_content + (self.peek_file(path) or b"")) - find_tags(content)
        self.required_tags -= removed_tags & self.seen_tags
        self.seen_tags |= find_tags(content)
        self.fs.mkdir(f"{MOUNT}/{path}".rpartition("/")[0], recursive=True)
        self.fs.write_file(path, content)
        return content

    def guest_append(self, path):
        if self.peek_file(path) is not None:
            line = self.make_lines("g")
            self.seen_tags |= find_tags(line)
            self.fs.append_file(path, line)

    def guest_delete(self, path):
        if path not in self.remembered:
            self.guest_read(path)
        if (content := self.peek_file(path)) is not None:
            self.required_tags -= find_tags(content + self.remembered.pop(path)) & self.seen_tags
            self.program_remembered.pop(path, None)
            self.fs.unlink(path)

    def guest_rename(self, path):
        destination = self.random.choice(PATHS)
        if self.peek_file(path) is not None and self.peek_file(destination) is None:
            self.fs.mkdir(f"{MOUNT}/{destination}".rpartition("/")[0], recursive=True)
            self.fs.rename(path, destination)
            for remembered in self.remembered, self.program_remembered:
                remembered.pop(destination, None)
                remembered.pop(path, None)

    # The guest, through programs. The first two make the calls that the FUSE server would make.

    def program_read(self, path):
        self.program_remembered[path] = self.peek_file(path) or b""
        self.seen_tags |= find_tags(self.program_remembered[path])

    def program_overwrite(self, path):
        if path not in self.program_remembered:
            self.program_read(path)
        with unobserved_reads():
            self.program_remembered[path] = self.overwrite_file(path, self.program_remembered[path])

    def sandbox_edit(self, path):
        if self.peek_file(path) is None:
            return
        expected_contents = []

        def edit_on_trigger(event):
            if event.path == TRIGGER_PATH and not expected_contents:
                self.user_edit(path)
                expected_contents.append(self.peek_file(path))

        fs = vfs.FileSystem(dict(self.fs.mounts), cwd=MOUNT, on_event=edit_on_trigger)
        line = self.make_lines("g")
        script = f'ls -lR >/dev/null; test -e {TRIGGER_PATH}; cat "$1"; sed -i "1i$2" "$1"'
        argv = ["sh", "-c", script, "sh", path, line.decode().strip()]
        result = vfs.sandbox.run(fs, argv, driver="fuse")  # Only a server emits events.
        assert [result.stdout] == expected_contents, "the program read a stale or truncated file"
        self.seen_tags |= find_tags(result.stdout + line)

    # Review

    def apply_diff(self, path):
        copy = self.directory / "patched"
        shutil.copytree(self.root, copy, ignore=shutil.ignore_patterns(".git"))
        patch = vfs.diff(self.overlay).patch()
        result = subprocess.run(["git", "apply"], cwd=copy, input=patch, capture_output=True)
        if result.returncode == 0:
            self.outcome_counts["applied patch"] += 1
            self.assert_retained(read_tags(copy))
        else:
            assert not patch or any(change.conflict for change in vfs.diff(self.overlay))
        shutil.rmtree(copy)

    def merge(self, path):
        changed_paths = [path for path in PATHS if self.overlay.upper.lstat_or_none(path)]
        changed_paths += [change.path for change in vfs.diff(self.overlay)]
        self.outcome_counts["conflict markers"] += len(vfs.merge_lower(self.overlay))
        self.forget_paths(changed_paths)

    def commit(self, path, **options):
        expects_conflict = any(change.conflict for change in vfs.diff(self.overlay))
        old_tags = read_tags(self.root)
        try:
            changes = vfs.commit(self.overlay, **options)
        except vfs.ConflictError:
            assert expects_conflict
            assert read_tags(self.root) == old_tags
            self.outcome_counts["conflict"] += 1
            return
        if not options:
            assert not expects_conflict
            self.assert_retained(read_tags(self.root))
        self.outcome_counts["commit"] += bool(changes)
        self.outcome_counts["merged file"] += len(changes.merged)
        self.undoable_commits.append((changes, read_tags(self.root) - old_tags))
        self.program_remembered.clear()

    def partial_commit(self, path):
        with suppress(vfs.NotFoundError):
            self.commit(path, paths=[path])

    def forced_commit(self, path):
        for change in vfs.diff(self.overlay):
            file = self.root / change.path
            if change.conflict and file.is_file():
                self.required_tags -= find_tags(file.read_bytes())
        self.commit(path, force=True)

    def interrupted_commit(self, path):
        def edit_or_interrupt(changes):
            if self.random.random() < 0.5:
                raise KeyboardInterrupt
            self.user_edit(path)

        with suppress(vfs.ConflictError, KeyboardInterrupt):
            vfs.commit(self.overlay, on_prepared=edit_or_interrupt)
            self.program_remembered.clear()
        assert not list(self.root.glob("**/.vfs-commit-*"))

    def discard(self, path):
        paths = PATHS if self.random.random() < 0.3 else [path]
        self.required_tags -= self.read_upper_tags(paths)
        with suppress(vfs.NotFoundError):
            self.overlay.discard(None if paths is PATHS else paths)
        self.forget_paths(paths)

    def undo(self, path):
        if self.undoable_commits:
            changes, committed_tags = self.undoable_commits.pop()
            old_tags = read_tags(self.root)
            with suppress(vfs.ConflictError):
                undone_changes = vfs.undo_commit(changes)
                self.outcome_counts["undo"] += bool(undone_changes)
                if self.random.random() < 0.5:
                    vfs.undo_commit(undone_changes)
                    assert read_tags(self.root) == old_tags
                else:
                    self.required_tags -= committed_tags

    def restart(self, path):
        if self.upper is not None:
            self.overlay.close()
            self.mount_overlay(vfs.Overlay(vfs.Host(self.root), upper=self.upper))
        elif self.random.random() < 0.3:
            self.mount_overlay(self.overlay.fork())
        else:
            vfs.save(self.overlay, archive := io.BytesIO())
            self.mount_overlay(vfs.load(io.BytesIO(archive.getvalue()), lower=vfs.Host(self.root)))

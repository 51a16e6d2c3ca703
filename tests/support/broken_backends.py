"""Backends with one defect each. `test_contract` runs this file and expects each to fail."""

import errno
import functools

import vfs
from vfs.testing import BackendTests, plant


class Conforming(vfs.Backend):
    """A read-only backend that forwards the required methods to the `Memory` `inner`."""

    def __init__(self, inner):
        self.inner = inner

    def lstat(self, path):
        return self.inner.lstat(path)

    def scandir(self, path):
        return self.inner.scandir(path)

    def readlink(self, path):
        return self.inner.readlink(path)

    def open(self, path, flags, mode):
        stats = self.check_reading(path, flags)
        return vfs.BytesFile(self.inner.read_file(path, stats.size), stats)


class RaisesOnMissingPath(Conforming):
    def lstat(self, path):
        return self.inner.existing(path)


class ReusesStats(Conforming):
    def __init__(self, inner):
        super().__init__(inner)
        self.lstat = functools.cache(inner.lstat)


class FollowsSymlink(Conforming):
    def read_file(self, path, limit):
        return super().read_file(path.replace("link/", "dir/"), limit)


class RaisesWrongErrno(Conforming):
    def scandir(self, path):
        if self.existing(path).is_file():
            raise OSError(errno.ENOENT, "no such directory")
        return super().scandir(path)


class TruncatesInFastPath(Conforming):
    def read_file_in(self, directory, name, limit):
        return super().read_file_in(directory, name, limit)[:65536]


class ModifiesBeforeRaising(Conforming):
    def unlink(self, path):
        self.inner.unlink(path)
        raise self.make_unsupported_error()


class HasWritablePrivilegedView(Conforming):
    def owner(self):
        return self.inner.owner()


def make_test_class(backend_class):
    """Return a `BackendTests` subclass that tests `backend_class`."""

    class ContractTests(BackendTests):
        writable = False

        def make_backend(self, tree, temporary_directory):
            return backend_class(plant(vfs.Memory(), tree))

    return ContractTests


globals().update(
    {
        f"Test{backend_class.__name__}": make_test_class(backend_class)
        for backend_class in (Conforming, *Conforming.__subclasses__())
    }
)

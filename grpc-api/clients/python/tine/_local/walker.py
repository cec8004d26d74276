"""Reads a file or a folder as the parts of a tree. No symlink below the top is followed."""
import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from .. import types
from .ignore import Ignore
from .streams import CHUNK_BYTES, read_sparse_fd

_TYPES: dict[int, types.FileType] = {
    stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink", stat.S_IFIFO: "fifo"}


def walk(top: str, follow: bool, ignore: Ignore = Ignore(""), *, extras: bool = False
         ) -> Iterator[types.TreePart]:
    """Sockets and devices are left out. `extras` gives holes as such, and extended attributes."""
    return _Walker(ignore, extras).visit(None, top, "", follow)


class _Walker:
    def __init__(self, ignore: Ignore, extras: bool) -> None:
        self._ignore = ignore
        self._extras = extras
        self._first_paths: dict[tuple[int, int], str] = {}  # of files that have several names

    def visit(self, folder: int | None, name: str, path: str, follow: bool = False
              ) -> Iterator[types.TreePart]:
        status = os.stat(name, dir_fd=folder, follow_symlinks=follow)
        kind, target = _TYPES.get(stat.S_IFMT(status.st_mode), "other"), ""
        if kind == "other" and path:
            return
        if kind == "symlink":
            target = os.readlink(name, dir_fd=folder)
        elif kind == "file" and status.st_nlink > 1:
            first = self._first_paths.setdefault((status.st_dev, status.st_ino), path)
            if first != path:
                kind, target = "hard_link", first
        seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
        yield types.TreePart(entry=types.FileInfo(
            path=path, type=kind, mode=stat.S_IMODE(status.st_mode), link_target=target,
            size_bytes=status.st_size if kind == "file" else 0,
            modified_unix_s=seconds, modified_ns=nanoseconds))
        if kind == "file":
            with _opened(folder, name, 0, follow) as file:
                yield from self._content(file)
        if self._extras and kind not in ("hard_link", "other"):
            yield from _attributes(folder, name, follow)
        if kind == "directory":
            yield from self._children(folder, name, path, follow)

    def _content(self, file: int) -> Iterator[types.TreePart]:
        plain = iter(lambda: os.read(file, CHUNK_BYTES), b"")
        for piece in read_sparse_fd(file) if self._extras else plain:
            yield (types.TreePart(hole_bytes=piece) if isinstance(piece, int)
                   else types.TreePart(data=piece))

    def _children(self, parent: int | None, name: str, path: str, follow: bool = False
                  ) -> Iterator[types.TreePart]:
        with _opened(parent, name, os.O_DIRECTORY, follow) as folder:
            for child in sorted(os.listdir(folder)):
                inner = f"{path}/{child}" if path else child
                if not self._ignore.excludes(inner):
                    yield from self.visit(folder, child, inner)
                elif self._ignore.may_except_within(inner) and _is_searchable(folder, child):
                    yield from self._children(folder, child, inner)


def _attributes(folder: int | None, name: str, follow: bool) -> Iterator[types.TreePart]:
    """An SELinux label is left out: this host's policy gives one to every file."""
    if not hasattr(os, "listxattr"):  # Python has these calls only on Linux
        return
    path = name if folder is None else f"/proc/self/fd/{folder}/{name}"
    keys = []
    with _ignoring(errno.ENOTSUP):
        keys = os.listxattr(path, follow_symlinks=follow)
    for key in keys:
        if key != "security.selinux":
            with _ignoring(errno.ENODATA):  # it was removed meanwhile
                yield types.TreePart(attribute=types.ExtendedAttribute(
                    name=key, value=os.getxattr(path, key, follow_symlinks=follow)))


@contextlib.contextmanager
def _ignoring(number: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != number:
            raise


def _is_searchable(folder: int, name: str) -> bool:
    """What is left out need not be readable."""
    return (stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
            and os.access(name, os.R_OK | os.X_OK, dir_fd=folder))


@contextlib.contextmanager
def _opened(folder: int | None, name: str, flags: int, follow: bool) -> Iterator[int]:
    fd = os.open(name, os.O_RDONLY | flags | (0 if follow else os.O_NOFOLLOW), dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)

"""Writes a tree from a guest, which may say anything, to this host's disk.

Three rules keep it inside its destination. A path is split into plain names, and the kernel is
given one at a time. Each folder is opened from its parent without following a link. And nothing
that exists is opened for writing: an entry is made under a temporary name, and renamed into place.

Two more protect whoever uses the result. A symlink is made only if it stays inside. And the only
extended attributes are those in `user.`, since capabilities, labels and ACLs grant privileges.
"""
import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from typing import IO, Literal, get_args

from .. import types
from .._arguments import Path
from .._errors import (InvalidArgumentError, PermissionDeniedError, ProtocolError,
                       ResourceExhaustedError)
from .streams import temporary_name

OutsideLinks = Literal["refuse", "skip", "keep"]

_MAX_PATH_BYTES = 4095
_ENTRY_BYTES = 4096  # what each entry in a folder counts for, so that empty ones have a bound too


def _limited(parts: Iterable[types.TreePart], max_bytes: int) -> Iterator[types.TreePart]:
    """0 is no limit."""
    total = 0
    for part in parts:
        total += _ENTRY_BYTES if part.entry and part.entry.path else len(part.data or b"")
        total += len(part.attribute.name) + len(part.attribute.value) if part.attribute else 0
        total += part.hole_bytes or 0
        if 0 < max_bytes < total:
            raise ResourceExhaustedError(f"the guest sent more than max_size, {max_bytes} bytes")
        yield part


def read_file(parts: Iterator[types.TreePart], path: str, max_bytes: int) -> bytes:
    entry = next(parts, types.TreePart()).entry
    if not entry:
        raise ProtocolError("the guest sent nothing")
    if entry.type != "file":
        raise InvalidArgumentError(f"cannot read {path}: it is not a regular file")
    content = bytearray()
    for part in _limited(parts, max_bytes):
        if part.data is None:
            raise ProtocolError("the guest sent an entry that is not in the tree")
        content += part.data
    return bytes(content)


def extract(parts: Iterable[types.TreePart], destination: Path, outside_links: OutsideLinks,
            max_bytes: int) -> tuple[int, str]:
    """The tree's top becomes `destination`, whose last name is not followed.

    Returns how many extended attributes were not set, and which was the first, and why.
    """
    if outside_links not in get_args(OutsideLinks):
        raise InvalidArgumentError(f"outside_links must be one of {get_args(OutsideLinks)}")
    with contextlib.closing(_Extractor(os.fspath(destination), outside_links)) as extractor:
        try:
            for part in _limited(parts, max_bytes):
                extractor.add(part)
            extractor.finish()
        except OSError as error:
            raise OSError(error.errno, error.strerror, extractor.shown_path) from None
        return extractor.skipped_attributes, extractor.skip_reason


def _plain_names(path: str) -> list[str]:
    names = path.split("/") if path else []
    if "\0" in path or {"", ".", ".."} & set(names) or len(os.fsencode(path)) > _MAX_PATH_BYTES:
        raise ProtocolError(f"refused the path {path[:200]!r} from the guest, which is not plain")
    return names


def _stays_inside(path: str, target: str) -> bool:
    """`..` is accepted only at the start, since a name before it could be a symlink."""
    names = [name for name in target.split("/") if name not in ("", ".")]
    climbs = names.count("..")
    return (bool(path) and not target.startswith("/") and ".." not in names[climbs:]
            and climbs <= path.count("/"))


class _Extractor:
    def __init__(self, destination: str, outside_links: OutsideLinks) -> None:
        parent, name = os.path.split(destination)
        self._top_name = name or "."
        self._above_top = os.open(parent or ".", os.O_RDONLY | os.O_DIRECTORY)
        self._destination = self.shown_path = destination
        self._outside_links = outside_links
        self._seen: dict[str, types.FileInfo] = {}
        self._temporary = temporary_name()
        self.skipped_attributes = 0
        self.skip_reason = ""
        # Of the latest entry.
        self._entry = types.FileInfo()
        self._name = ""
        self._folder = os.dup(self._above_top)
        self._folder_names: list[str] = []
        self._file: IO[bytes] | None = None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._temporary, dir_fd=self._folder)
        os.close(self._folder)
        os.close(self._above_top)
        if self._file:
            self._file.close()

    def add(self, part: types.TreePart) -> None:
        if part.entry:
            self._finish_file()
            self._enter(part.entry)
            self._make(part.entry)
        elif self._file and part.data is not None:
            self._file.write(part.data)
        elif self._file and part.hole_bytes is not None:
            if (end := self._file.tell() + part.hole_bytes) >= 1 << 63:
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
            self._file.seek(self._file.truncate(end))
        elif self._seen and part.attribute:
            self._add_attribute(part.attribute)
        else:
            raise ProtocolError("the guest sent data that belongs to no file")

    def finish(self) -> None:
        if not self._seen:
            raise ProtocolError("the guest sent nothing")
        self._finish_file()

    def _open_folder(self, names: list[str]) -> int:
        folder = os.dup(self._above_top)
        for name in names:
            parent = folder
            try:
                folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            finally:
                os.close(parent)
        return folder

    def _enter(self, entry: types.FileInfo) -> None:
        *folder_names, self._name = self._top_name, *_plain_names(entry.path)
        parent = self._seen.get(entry.path.rpartition("/")[0])
        if entry.path in self._seen or (entry.path and not (parent and parent.type == "directory")):
            raise ProtocolError(f"the guest sent {entry.path[:200]!r}, which is not in the tree")
        self._seen[entry.path] = self._entry = entry
        self.shown_path = os.path.join(self._destination, *_plain_names(entry.path))
        if folder_names != self._folder_names:
            left, self._folder = self._folder, self._open_folder(folder_names)
            self._folder_names = folder_names
            os.close(left)

    def _make(self, entry: types.FileInfo) -> None:
        """Devices, sockets and FIFOs are passed over: any of them could hang a reader."""
        if self._name == "." and entry.type != "directory":
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if entry.type == "directory":
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._name, entry.mode & 0o777 | 0o700, dir_fd=self._folder)
            os.close(self._open_folder([*self._folder_names, self._name]))
        elif entry.type == "file":
            self._file = open(os.open(self._temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL,
                                      entry.mode & 0o777, dir_fd=self._folder), "wb")
        elif entry.type == "symlink":
            self._make_symlink(entry.link_target)
        elif entry.type == "hard_link":
            self._make_hard_link(entry.link_target)
        elif not entry.path:
            raise InvalidArgumentError("only a file, a folder or a symlink can be downloaded")

    def _make_symlink(self, target: str) -> None:
        if not target or "\0" in target:
            raise ProtocolError("the guest sent a symlink that leads nowhere")
        if self._outside_links == "keep" or _stays_inside(self._entry.path, target):
            os.symlink(target, self._temporary, dir_fd=self._folder)
            self._commit()
        elif self._outside_links == "refuse":
            raise PermissionDeniedError(
                f"{self.shown_path!r} would be a symlink to {target[:200]!r}, which may be outside "
                "the download; pass outside_links='skip' or 'keep'")

    def _make_hard_link(self, path: str) -> None:
        """Only to what this tree has brought, and not to what the destination had before."""
        first = self._seen.get(path)
        if not first or first.type in ("directory", "hard_link"):
            raise ProtocolError(f"the guest sent a link to {path[:200]!r}, which it has not sent")
        if first.type == "symlink":
            self._make_symlink(first.link_target)
        elif first.type == "file":
            *folder_names, name = self._top_name, *_plain_names(path)
            folder = self._open_folder(folder_names)
            try:
                os.link(name, self._temporary, src_dir_fd=folder, dst_dir_fd=self._folder,
                        follow_symlinks=False)
            finally:
                os.close(folder)
            self._commit()

    def _add_attribute(self, attribute: types.ExtendedAttribute) -> None:
        if not attribute.name or "\0" in attribute.name:
            raise ProtocolError("the guest sent an extended attribute that has no valid name")
        try:
            self._set_attribute(attribute.name, attribute.value)
        except OSError as error:
            self.skipped_attributes += 1
            self.skip_reason = self.skip_reason or (
                f"cannot set {attribute.name[:255]!r} on {self.shown_path!r}: {error.strerror}")

    def _set_attribute(self, name: str, value: bytes) -> None:
        if not name.startswith("user."):
            raise OSError(errno.EPERM, "a guest may set only user.* on the host")
        if not hasattr(os, "setxattr") or not (self._file or self._entry.type == "directory"):
            raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))
        if self._file:
            # It takes the right to write, which the file's own mode may not give.
            fd = self._file.fileno()
            mode = os.fstat(fd).st_mode & 0o777
            os.fchmod(fd, mode | 0o200)
            try:
                os.setxattr(fd, name, value)
            finally:
                os.fchmod(fd, mode)
        elif self._name != ".":
            folder = self._open_folder([*self._folder_names, self._name])
            try:
                os.setxattr(folder, name, value)
            finally:
                os.close(folder)

    def _finish_file(self) -> None:
        if self._file:
            self._file.flush()
            time_ns = self._entry.modified_unix_s * 10**9 + min(self._entry.modified_ns, 10**9 - 1)
            os.utime(self._file.fileno(), ns=(time_ns, time_ns))
            self._file.close()
            self._file = None
            self._commit()

    def _commit(self) -> None:
        os.rename(self._temporary, self._name, src_dir_fd=self._folder, dst_dir_fd=self._folder)

"""Bytes from and to a path, or a file that is already open."""
import contextlib
import errno
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from typing import IO

from .._arguments import Path, binary

CHUNK_BYTES = 128 << 10

File = Path | IO[bytes]


def temporary_name() -> str:
    return f".tine-{secrets.token_hex(8)}"


def split(data: str | bytes) -> Iterator[bytes]:
    whole = binary(data)
    return (whole[start:start + CHUNK_BYTES] for start in range(0, len(whole), CHUNK_BYTES))


def read(source: File) -> Iterator[bytes]:
    if isinstance(source, (str, os.PathLike)):
        with open(source, "rb") as file:
            yield from read(file)
    else:
        if source is getattr(sys.__stdin__, "buffer", None):
            # Python aborts at exit if a thread still waits inside that buffer.
            source = open(source.fileno(), "rb", buffering=0, closefd=False)
        take = getattr(source, "read1", source.read)  # which does not wait for a pipe to fill
        while data := take(CHUNK_BYTES):
            yield binary(data)


def read_sparse(path: Path) -> Iterator[bytes | int]:
    """A number stands for a hole of that size."""
    with open(path, "rb", buffering=0) as file:
        yield from read_sparse_fd(file.fileno())


def read_sparse_fd(fd: int) -> Iterator[bytes | int]:
    while True:
        hole_bytes, data_bytes = _skip_hole(fd)
        if hole_bytes:
            yield hole_bytes
        while data_bytes:
            if not (data := os.read(fd, min(data_bytes, CHUNK_BYTES))):
                return
            data_bytes -= len(data)
            yield data


def _skip_hole(fd: int) -> tuple[int, int]:
    """Its size, and that of the data after it. A pipe, or a file of /proc, is all data."""
    here = start = end = 0
    try:
        here = start = os.lseek(fd, 0, os.SEEK_CUR)
        start = os.lseek(fd, here, os.SEEK_DATA)
        end = os.lseek(fd, start, os.SEEK_HOLE)
        os.lseek(fd, start, os.SEEK_SET)
    except OSError as error:
        if error.errno == errno.ENXIO:
            start = os.lseek(fd, 0, os.SEEK_END)
    return max(start - here, 0), end - start if end > start else sys.maxsize


def write(chunks: Iterable[bytes], destination: File) -> None:
    with contextlib.closing(Sink(destination)) as sink:
        for chunk in chunks:
            sink.write(chunk)
        sink.commit()


class Sink:
    """A regular file appears only at `commit`, whole and for its owner alone."""

    def __init__(self, destination: File) -> None:
        self._cleanup = contextlib.ExitStack()
        self._rename: tuple[str, str] | None = None
        self._file: IO[bytes]
        if not isinstance(destination, (str, os.PathLike)):
            self._file = destination
        elif os.path.exists(destination) and not os.path.isfile(destination):
            self._file = self._cleanup.enter_context(open(destination, "wb"))
        else:
            path = os.path.realpath(destination)
            self._rename = os.path.join(os.path.dirname(path), temporary_name()), path
            try:
                fd = os.open(self._rename[0], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            except OSError as error:
                raise OSError(error.errno, error.strerror, os.fspath(destination)) from None
            self._file = self._cleanup.enter_context(open(fd, "wb"))

    def write(self, data: bytes) -> None:
        self._file.write(data)

    def commit(self) -> None:
        self._file.flush()
        if self._rename:
            os.fsync(self._file.fileno())
            os.rename(*self._rename)
            self._rename = None

    def close(self) -> None:
        with self._cleanup:
            if self._rename:
                os.unlink(self._rename[0])

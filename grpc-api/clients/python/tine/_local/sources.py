"""What an image is made from: a Dockerfile with its context, or something to import."""
import os
import pathlib
import re
import tarfile
from collections.abc import Iterable, Iterator

from .. import types
from .._arguments import Path
from .._errors import FailedPreconditionError, InvalidArgumentError
from . import streams
from .ignore import Ignore
from .walker import walk

_TAR_TYPES = {"file": tarfile.REGTYPE, "directory": tarfile.DIRTYPE, "symlink": tarfile.SYMTYPE,
              "hard_link": tarfile.LNKTYPE, "fifo": tarfile.FIFOTYPE}


def for_build(path: Path | None, text: str | None, context: Path | None
              ) -> tuple[bytes, Iterable[bytes]]:
    """The Dockerfile, and the archive of its context, which is empty if it copies nothing."""
    if path is not None and text is not None:
        raise InvalidArgumentError("give a Dockerfile's path or its text, and not both")
    if context is not None and not os.path.isdir(context):
        raise InvalidArgumentError(f"the context {context} is not a folder")
    lists = []
    if text is None:
        file = pathlib.Path(path or context or ".")
        file = file / "Dockerfile" if file.is_dir() else file
        dockerfile, context = file.read_bytes(), context or file.parent
        lists.append(pathlib.Path(f"{file}.dockerignore"))
    else:
        dockerfile = text.encode()
    if not re.search(rb"^\s*COPY\b", dockerfile, re.IGNORECASE | re.MULTILINE):
        return dockerfile, ()
    if context is None:
        raise InvalidArgumentError("COPY in a Dockerfile's text needs a context")
    lists.append(pathlib.Path(context, ".dockerignore"))
    rules = next((os.fsdecode(each.read_bytes()) for each in lists if each.exists()), "")
    return dockerfile, _archive(os.fspath(context), Ignore(rules))


def for_import(source: streams.File) -> tuple[str, Iterable[types.ImportImageRequest]]:
    """A reference for the engine to pull, or else the requests that carry the source."""
    pieces: Iterable[bytes | int]
    if isinstance(source, str) and source.startswith("docker://"):
        return source.removeprefix("docker://"), ()
    if not isinstance(source, (str, os.PathLike)):
        pieces = streams.read(source)
    elif not os.path.isdir(source):
        pieces = streams.read_sparse(source)
    elif os.path.exists(os.path.join(source, "oci-layout")):
        pieces = _archive(os.fspath(source))
    else:
        raise InvalidArgumentError(f"cannot import {source}: the folder is no OCI layout; for a "
                                   "root file system, make a tar archive of it")
    return "", (types.ImportImageRequest(zero_bytes=piece) if isinstance(piece, int)
                else types.ImportImageRequest(data=piece) for piece in pieces)


def _archive(folder: str, ignore: Ignore = Ignore("")) -> Iterator[bytes]:
    entry, read_bytes = types.FileInfo(), 0
    for part in walk(folder, True, ignore):
        if part.data is not None:
            read_bytes += len(part.data)
            yield part.data
        elif part.entry and part.entry.path:
            yield _padding(folder, entry, read_bytes) + _header(part.entry)
            entry, read_bytes = part.entry, 0
    yield _padding(folder, entry, read_bytes) + bytes(2 * tarfile.BLOCKSIZE)


def _header(entry: types.FileInfo) -> bytes:
    header = tarfile.TarInfo(entry.path)
    header.type, header.mode, header.size = _TAR_TYPES[entry.type], entry.mode, entry.size_bytes
    header.linkname, header.mtime = entry.link_target, max(entry.modified_unix_s, 0)
    return header.tobuf(tarfile.GNU_FORMAT)


def _padding(folder: str, entry: types.FileInfo, read_bytes: int) -> bytes:
    if read_bytes != entry.size_bytes:
        raise FailedPreconditionError(f"{folder}/{entry.path} changed its size while it was read")
    return bytes(-read_bytes % tarfile.BLOCKSIZE)

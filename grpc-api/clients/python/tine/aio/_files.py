"""The files of a VM or a snapshot. Calls have root's rights, and a relative path starts at `/`."""
import builtins
import itertools
import os
import posixpath
import time
import warnings
from collections.abc import Iterable
from typing import Any

from .. import _rpc, types
from .._arguments import Path, Size, size_bytes
from .._call import Call, Channel
from .._errors import AttributesNotKeptWarning, InvalidArgumentError, NotFoundError
from .._local import extractor, streams, walker
from ._streams import Stream, ask, begin, consume, finish

MAX_READ = "1G"
_MAX_LINKS_FOLLOWED = 40


def _warn_of_skipped(count: int, reason: str) -> None:
    if count:
        warnings.warn(f"extended attributes not kept: {count}; {reason}", AttributesNotKeptWarning,
                      stacklevel=3)


class SnapshotFiles:
    """With `disk_only`, none of the guest's code runs, and unsynced writes are not seen."""

    def __init__(self, channel: Channel, owner_id: str) -> None:
        self._channel = channel
        self._id = owner_id

    async def read(self, path: Path, *, encoding: str = "utf-8", errors: str = "strict",
                   max_size: Size | None = MAX_READ, disk_only: bool = False) -> str:
        content = await self.read_bytes(path, max_size=max_size, disk_only=disk_only)
        return content.decode(encoding, errors)

    async def read_bytes(self, path: Path, *, max_size: Size | None = MAX_READ,
                         disk_only: bool = False) -> bytes:
        name, limit = os.fspath(path), size_bytes(max_size)
        return await consume(self._tree(name, True, disk_only),
                             lambda parts: extractor.read_file(parts, name, limit))

    async def download(self, path: Path, destination: Path, *, follow: bool = True,
                       outside_links: extractor.OutsideLinks = "refuse",
                       max_size: Size | None = None, disk_only: bool = False) -> None:
        """A file or folder becomes `destination`, on this host. Folders are merged.

        Nothing is written outside it. `outside_links` is for symlinks that may lead out of it.
        Holes are kept, and so are extended attributes in `user.`; any other gives a warning.
        """
        limit = size_bytes(max_size)
        _warn_of_skipped(*await consume(
            self._tree(os.fspath(path), follow, disk_only, extras=True),
            lambda parts: extractor.extract(parts, destination, outside_links, limit)))

    def _tree(self, path: str, follow: bool, disk_only: bool, extras: bool = False
              ) -> Call[Any, types.TreePart]:
        return Call(self._channel, _rpc.Branches.Extract, types.ExtractRequest(
            source=self._id, path=path, follow=follow, disk_only=disk_only, holes=extras,
            attributes=extras))


class Files(SnapshotFiles):
    async def write(self, path: Path, data: str | bytes, *, mode: int | None = None,
                    chown: str = "") -> None:
        """Replaces the file that `path` leads to, all at once, and makes missing folders above it.

        A file keeps its mode, owner and extended attributes. A new one gets 0o644, and belongs to
        the user that `exec` would use. `chown` is another `USER[:GROUP]`.
        """
        chunks = streams.split(data)
        path, old = await self._follow_links(os.fspath(path))
        old_mode = old.mode & 0o777 if old else 0o644  # setuid was for the old content
        if not old:
            await self.mkdir(posixpath.dirname(path) or "/", chown=chown)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        entry = types.FileInfo(type="file", mode=old_mode if mode is None else mode,
                               modified_unix_s=seconds, modified_ns=nanoseconds)
        parts = itertools.chain([types.TreePart(entry=entry)],
                                (types.TreePart(data=chunk) for chunk in chunks))
        totals = await self._upload(path, parts, chown, keep_attributes=True)
        _warn_of_skipped(totals.skipped_attributes, totals.skip_reason)

    async def upload(self, source: Path, path: Path, *, follow: bool = True, chown: str = ""
                     ) -> types.UploadResponse:
        """A file or folder of this host becomes `path`. Folders are merged.

        Holes and extended attributes are kept. Owners are as for `write`.
        """
        parts = walker.walk(os.fspath(source), follow, extras=True)
        totals = await self._upload(path, parts, chown)
        _warn_of_skipped(totals.skipped_attributes, totals.skip_reason)
        return totals

    async def stat(self, path: Path, *, follow: bool = True) -> types.FileInfo:
        request = types.StatRequest(vm=self._id, path=os.fspath(path), follow=follow)
        return await ask(self._channel, _rpc.Files.Stat, request)

    async def exists(self, path: Path) -> bool:
        try:
            await self.stat(path)
        except NotFoundError:
            await self.stat("/")  # or it is the VM that does not exist
            return False
        return True

    async def list(self, path: Path) -> builtins.list[types.FileInfo]:
        """A folder's entries, in order of `path`, which is here the bare name."""
        request = types.ListFilesRequest(vm=self._id, path=os.fspath(path))
        entries = await consume(Call(self._channel, _rpc.Files.List, request),
                                lambda batches: [e for batch in batches for e in batch.entries])
        return sorted(entries, key=lambda entry: entry.path)

    async def mkdir(self, path: Path, *, mode: int = 0o755, parents: bool = True,
                    chown: str = "") -> None:
        """With `parents`, a folder that exists is no error. Owners are as for `write`."""
        await ask(self._channel, _rpc.Files.MakeDirectory, types.MakeDirectoryRequest(
            vm=self._id, path=os.fspath(path), mode=mode, parents=parents, owner=chown))

    async def move(self, source: Path, destination: Path) -> None:
        await ask(self._channel, _rpc.Files.Move, types.MoveRequest(
            vm=self._id, source=os.fspath(source), destination=os.fspath(destination)))

    async def remove(self, path: Path, *, recursive: bool = False) -> None:
        request = types.RemoveFileRequest(vm=self._id, path=os.fspath(path), recursive=recursive)
        await ask(self._channel, _rpc.Files.Remove, request)

    async def watch(self, path: Path, *, recursive: bool = False) -> Stream[types.FileEvent]:
        """Every change from the moment that this returns."""
        request = types.WatchRequest(vm=self._id, path=os.fspath(path), recursive=recursive)
        call = Call(self._channel, _rpc.Files.Watch, request)
        await begin(call)
        return Stream(call, call)

    def _tree(self, path: str, follow: bool, disk_only: bool, extras: bool = False
              ) -> Call[Any, types.TreePart]:
        if disk_only:
            return super()._tree(path, follow, disk_only, extras)
        request = types.DownloadRequest(vm=self._id, path=path, follow=follow, holes=extras,
                                        attributes=extras)
        return Call(self._channel, _rpc.Files.Download, request)

    async def _follow_links(self, path: str) -> tuple[str, types.FileInfo | None]:
        """Where a write to `path` goes, and what is there. Any `..` is left to the guest."""
        place = path
        for followed in range(_MAX_LINKS_FOLLOWED + 1):
            try:
                info = await self.stat(place, follow=False)
            except NotFoundError:
                return place, None
            if info.type == "symlink":
                place = posixpath.join(posixpath.dirname(place.rstrip("/")), info.link_target)
            elif followed and info.type != "file":  # such as /dev/null, which must stay
                raise InvalidArgumentError(f"cannot write {path}: it leads to no regular file")
            else:
                return place, info
        raise InvalidArgumentError(f"cannot write {path}: its symlinks have no end")

    async def _upload(self, path: Path, parts: Iterable[types.TreePart], owner: str,
                      keep_attributes: bool = False) -> types.UploadResponse:
        destination = types.UploadDestination(vm=self._id, path=os.fspath(path), owner=owner,
                                              keep_attributes=keep_attributes)
        return await finish(Call(self._channel, _rpc.Files.Upload,
                                 types.UploadRequest(destination=destination),
                                 (types.UploadRequest(part=part) for part in parts)))

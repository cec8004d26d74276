"""One engine, and all that is not done through a VM, snapshot or recording."""
import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Literal

from .. import _arguments, _rpc, types
from .._address import locate
from .._arguments import (Callback, Count, Duration, Pairs, Path, Reference, Size, Words, pairs,
                          policy, reference, size_bytes, words)
from .._call import Call, Channel, required
from .._local import sources, streams
from .._local.streams import File
from .._output import Decoder
from ._administration import Engine, Pools, Secrets, Tokens
from ._entries import Image, Recording
from ._streams import Stream, ask, begin, consume, follow
from ._vms import Snapshot, Vm
from ._waiting import notify, wait

AnyEntry = Vm | Snapshot | Image | Recording


class Client:
    """The engine of a `home` on this host, which is started when needed, or that at a `host`.

    What is left out comes from the environment at the first call, as for the command. Any number
    of threads or tasks may share a client.
    """

    def __init__(self, *, home: Path | None = None, host: str | None = None,
                 token: str | None = None, ca_file: Path | None = None) -> None:
        self._channel = Channel(functools.partial(locate, home, host, token, ca_file))
        self.engine = Engine(self._channel)
        self.pools = Pools(self._channel)
        self.secrets = Secrets(self._channel)
        self.tokens = Tokens(self._channel)

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancels the calls under way, and hangs up. A later call connects again."""
        await wait(self._channel.close)

    async def create(self, source: Reference = "base", *, name: str = "",
                     memory: Size | None = None, cpus: int = 0, disk: Size | None = None,
                     accel: Literal["kvm", "tcg"] | None = None, cold: bool = False,
                     labels: Pairs = None, allow: Words = (), secrets: Words = (),
                     pcap: bool = False, no_network: bool = False,
                     idle_suspend: Duration | None = None, delete_after: Duration | None = None,
                     snapshot_every: Duration | None = None, keep_last: Count | None = None,
                     keep_for: Duration | None = None, leased: bool = False, cpu: str = "",
                     nested: bool = False, on_progress: Callback[types.Progress] = None) -> Vm:
        """Starts a VM from an image or a snapshot. A built-in image takes minutes on first use.

        A `leased` VM is removed once the result is dropped, or the client or the engine ends.
        """
        schedule, off = _arguments.schedule(
            idle_suspend=idle_suspend, delete_after=delete_after, snapshot_every=snapshot_every,
            keep_last=keep_last, keep_for=keep_for)
        request = types.CreateRequest(
            source=reference(source), name=name, memory_bytes=size_bytes(memory), cpus=cpus,
            disk_bytes=size_bytes(disk), accelerator=accel or "unspecified", cold=cold,
            labels=pairs(labels), policy=policy(allow, secrets, pcap), no_network=no_network,
            schedule=schedule, no_idle_suspend="idle_suspend_ms" in off, cpu_model=cpu,
            nested=nested)
        if leased:
            lease = Call(self._channel, _rpc.Vms.Lease, request)
            while not (event := required(await wait(lease.read, lease.cancel))).vm:
                await notify(on_progress, event.progress)
            return Vm(self._channel, event.vm, made_here=True, lease=lease)
        if on_progress:
            call = Call(self._channel, _rpc.Vms.CreateWithProgress, request)
            info = required((await follow(call, on_progress)).vm)
        else:
            info = await ask(self._channel, _rpc.Vms.Create, request)
        return Vm(self._channel, info, made_here=True)

    # Finding and removing. A name may also be an id, or a unique start of one.

    async def get(self, name: str) -> AnyEntry:
        return self._wrap(await self._inspect(name))

    async def get_vm(self, name: str) -> Vm:
        return Vm(self._channel, required((await self._inspect(name, "vm/")).vm))

    async def get_snapshot(self, name: str) -> Snapshot:
        return Snapshot(self._channel, required((await self._inspect(name, "snapshot/")).snapshot))

    async def get_image(self, name: str) -> Image:
        return Image(self._channel, required((await self._inspect(name, "image/")).image))

    async def get_recording(self, name: str) -> Recording:
        found = await self._inspect(name, "recording/")
        return Recording(self._channel, required(found.recording))

    async def list_vms(self, *, labels: Pairs = None) -> list[Vm]:
        """Those that have all the `labels`, oldest first."""
        return [Vm(self._channel, info) for info in (await self._list("vm", labels)).vms]

    async def list_snapshots(self, *, labels: Pairs = None, build_steps: bool = False
                             ) -> list[Snapshot]:
        """`build_steps` lists the cache of image builds in place of the others."""
        found = await self._list("snapshot", labels, build_steps)
        return [Snapshot(self._channel, info) for info in found.snapshots]

    async def list_images(self, *, labels: Pairs = None) -> list[Image]:
        return [Image(self._channel, info) for info in (await self._list("image", labels)).images]

    async def list_recordings(self, *, labels: Pairs = None) -> list[Recording]:
        found = await self._list("recording", labels)
        return [Recording(self._channel, info) for info in found.recordings]

    async def remove(self, target: Reference, *, force: bool = False) -> None:
        """A running VM needs `force`."""
        request = types.RemoveRequest(reference=reference(target), force=force)
        await ask(self._channel, _rpc.Vms.Remove, request)

    # Comparing

    async def diff(self, before: Reference, after: Reference, paths: Words = (), *,
                   disk_only: bool = False) -> types.Difference:
        """Of two VMs or snapshots. With `disk_only`, none of the guests' code runs."""
        method, request = _rpc.Branches.Diff, _diff_request(before, after, paths, disk_only)
        return await consume(Call(self._channel, method, request), method.merge)

    async def patch(self, before: Reference, after: Reference, paths: Words = (), *,
                    disk_only: bool = False, include_ignored: bool = False) -> bytes:
        """The difference in files, as `git apply` takes it, less those that git would ignore.

        A warning says how many those are.
        """
        request = _diff_request(before, after, paths, disk_only, include_ignored)
        parts = await consume(Call(self._channel, _rpc.Branches.Patch, request),
                              lambda parts: list(parts))
        if ignored := sum(part.ignored_files for part in parts):
            warnings.warn(f"changed files left out because git ignores them: {ignored};"
                          " include_ignored=True keeps them", stacklevel=2)
        return b"".join(part.data for part in parts)

    # Images

    async def build_image(self, path: Path | None = None, *, text: str | None = None,
                          context: Path | None = None, name: str = "", build_args: Pairs = None,
                          no_cache: bool = False, memory: Size | None = None, cpus: int = 0,
                          disk: Size | None = None, labels: Pairs = None, allow: Words = (),
                          secrets: Words = (), prestart: bool = False,
                          on_step: Callback[types.BuildStep] = None,
                          on_output: Callback[str] = None,
                          on_progress: Callback[types.Progress] = None) -> Image:
        """From a Dockerfile: its `path`, that of its folder, or its `text`."""
        dockerfile, archive = await wait(lambda: sources.for_build(path, text, context))
        start = types.BuildImage(
            name=name, labels=pairs(labels), dockerfile=dockerfile, arguments=pairs(build_args),
            policy=policy(allow, secrets), no_cache=no_cache, memory_bytes=size_bytes(memory),
            cpus=cpus, disk_bytes=size_bytes(disk), prestart=prestart)
        call = Call(self._channel, _rpc.Images.Build, types.BuildImageRequest(start=start),
                    (types.BuildImageRequest(data=chunk) for chunk in archive))
        decoder, image = Decoder(), None
        async with Stream(call, call) as events:
            async for event in events:
                await notify(on_progress, event.progress)
                await notify(on_step, event.step)
                output = decoder.decode(types.Output(data=event.output or b""))
                await notify(on_output, output.text or None)
                image = event.image
        return Image(self._channel, required(image))

    async def import_image(self, source: File, *, name: str = "", tag: str = "",
                           disk: Size | None = None, insecure: bool = False, labels: Pairs = None,
                           on_progress: Callback[types.Progress] = None) -> Image:
        """From a container image, a root file system, a disk, or "docker://REFERENCE"."""
        registry_reference, more = await wait(lambda: sources.for_import(source))
        start = types.ImportImage(
            name=name, labels=pairs(labels), registry_reference=registry_reference,
            insecure_registry=insecure, tag=tag, disk_bytes=size_bytes(disk))
        call = Call(self._channel, _rpc.Images.Import, types.ImportImageRequest(start=start), more)
        return Image(self._channel, required((await follow(call, on_progress)).image))

    async def update_image(self, name: str, *,
                           on_progress: Callback[types.Progress] = None) -> Image:
        """Builds a built-in image afresh. VMs and snapshots of the old one are unharmed."""
        call = Call(self._channel, _rpc.Images.Update, types.UpdateImageRequest(name=name))
        return Image(self._channel, required((await follow(call, on_progress)).image))

    # Bundles

    async def export_bundle(self, target: Reference, destination: File, *, base: Reference = "",
                            on_progress: Callback[types.Progress] = None) -> types.Bundle:
        """Writes an image, snapshot or recording, less what it shares with `base`."""
        call = Call(self._channel, _rpc.Bundles.Export, types.ExportRequest(
            reference=reference(target), base_reference=reference(base)))
        bundle = None
        with contextlib.closing(streams.Sink(destination)) as sink:
            async with Stream(call, _without_data(call, sink)) as events:
                async for event in events:
                    await notify(on_progress, event.progress)
                    bundle = event.bundle
            whole = required(bundle)
            await wait(sink.commit)
        return whole

    async def import_bundle(self, source: File, *, name: str = "", expect: str = "",
                            labels: Pairs = None, on_progress: Callback[types.Progress] = None
                            ) -> AnyEntry:
        """`expect` is the root hash that it must have."""
        start = types.ImportBundle(name=name, expected_root_hash=expect, labels=pairs(labels))
        return self._wrap(required((await self._send_bundle(start, source, on_progress)).resource))

    async def verify_bundle(self, source: File, *, expect: str = "",
                            on_progress: Callback[types.Progress] = None) -> types.Bundle:
        """Raises DataLossError if it is cut or altered."""
        start = types.ImportBundle(expected_root_hash=expect, verify_only=True)
        return required((await self._send_bundle(start, source, on_progress)).bundle)

    # Audit

    async def audit(self, target: Reference) -> list[types.Event]:
        """The record of a VM, a removed VM, a snapshot or a recording."""
        request = types.ReadAuditRequest(reference=reference(target))
        return await consume(Call(self._channel, _rpc.Audit.Read, request),
                             lambda batches: list(_events(batches)))

    async def events(self, vm: Reference = "") -> Stream[types.Event]:
        """What happens in one VM or in all, from the moment that this returns."""
        call = Call(self._channel, _rpc.Audit.Watch, types.WatchAuditRequest(vm=reference(vm)))
        await begin(call)
        return Stream(call, _events(call))

    async def save_capture(self, target: Reference, destination: File) -> None:
        """Writes the packets of a VM whose policy has `pcap`."""
        request = types.ReadAuditRequest(reference=reference(target))
        await consume(Call(self._channel, _rpc.Audit.DownloadCapture, request),
                      lambda pieces: streams.write((piece.data for piece in pieces), destination))

    async def _inspect(self, name: str, prefix: str = "") -> types.Resource:
        request = types.InspectRequest(reference=prefix + name.removeprefix(prefix))
        return await ask(self._channel, _rpc.Vms.Inspect, request)

    async def _list(self, kind: types.Kind, labels: Pairs, build_steps: bool = False
                    ) -> types.ListResponse:
        request = types.ListRequest(kinds=[kind], labels=pairs(labels), build_steps=build_steps)
        return await ask(self._channel, _rpc.Vms.List, request)

    async def _send_bundle(self, start: types.ImportBundle, source: File,
                           on_progress: Callback[types.Progress]) -> types.ImportBundleResult:
        call = Call(self._channel, _rpc.Bundles.Import, types.ImportBundleRequest(start=start),
                    (types.ImportBundleRequest(data=chunk) for chunk in streams.read(source)))
        return required((await follow(call, on_progress)).result)

    def _wrap(self, found: types.Resource) -> AnyEntry:
        if found.vm:
            return Vm(self._channel, found.vm)
        if found.snapshot:
            return Snapshot(self._channel, found.snapshot)
        if found.image:
            return Image(self._channel, found.image)
        return Recording(self._channel, required(found.recording))


def _diff_request(before: Reference, after: Reference, paths: Words, disk_only: bool,
                  include_ignored: bool = False) -> types.DiffRequest:
    return types.DiffRequest(before=reference(before), after=reference(after), paths=words(paths),
                             disk_only=disk_only, include_ignored=include_ignored)


def _events(batches: Iterable[types.Events]) -> Iterator[types.Event]:
    return (event for batch in batches for event in batch.events)


def _without_data(events: Iterable[types.ExportEvent], sink: streams.Sink
                  ) -> Iterator[types.ExportEvent]:
    for event in events:
        if event.data is None:
            yield event
        else:
            sink.write(event.data)

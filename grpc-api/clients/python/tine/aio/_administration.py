"""The engine itself, with its store, pools, secrets and tokens."""
import builtins

from .. import _rpc, types
from .._arguments import Callback, Reference, binary, reference
from .._call import Call, Channel, required
from ._streams import ask, finish, follow


class Engine:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def start(self) -> types.EngineStatus:
        """Any other call would start a local engine too."""
        return await ask(self._channel, _rpc.Engine.GetStatus, types.GetStatusRequest())

    async def status(self) -> types.EngineStatus:
        """Raises UnavailableError if none is running."""
        return await finish(
            Call(self._channel, _rpc.Engine.GetStatus, types.GetStatusRequest(), may_start=False))

    async def stop(self, *, suspend: bool = False, hibernate: bool = False) -> None:
        """VMs run on, unless one of these is set. After `hibernate` the next engine resumes them.

        Raises UnavailableError if none is running.
        """
        request = types.ShutdownRequest(suspend=suspend, hibernate=hibernate)
        await finish(Call(self._channel, _rpc.Engine.Shutdown, request, may_start=False))

    async def doctor(self) -> list[types.Finding]:
        return (await ask(self._channel, _rpc.Engine.Diagnose, types.DiagnoseRequest())).findings

    async def df(self, *, on_progress: Callback[types.Progress] = None) -> types.Usage:
        call = Call(self._channel, _rpc.Upkeep.Measure, types.MeasureRequest())
        return required((await follow(call, on_progress)).usage)

    async def gc(self, *, cache: bool = False, on_progress: Callback[types.Progress] = None
                 ) -> types.Collection:
        """`cache` also drops the memory images that no VM maps."""
        call = Call(self._channel, _rpc.Upkeep.Collect, types.CollectRequest(cache=cache))
        return required((await follow(call, on_progress)).collection)

    async def compact(self, *, on_progress: Callback[types.Progress] = None) -> types.Compaction:
        call = Call(self._channel, _rpc.Upkeep.Compact, types.CompactRequest())
        return required((await follow(call, on_progress)).compaction)

    async def fsck(self, *, on_progress: Callback[types.Progress] = None) -> types.Health:
        """Damage is no exception: see the result's `clean`."""
        call = Call(self._channel, _rpc.Upkeep.Check, types.CheckRequest())
        return required((await follow(call, on_progress)).health)


class Pools:
    """VMs that are kept ready for `create` and `fork`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def set(self, source: Reference, size: int = 1) -> types.Pool:
        """For an image or a snapshot. It returns at once, and the pool fills in the background."""
        request = types.SetPoolRequest(source=reference(source), size=size)
        return await ask(self._channel, _rpc.Pools.Set, request)

    async def list(self) -> builtins.list[types.Pool]:
        return (await ask(self._channel, _rpc.Pools.List, types.ListPoolsRequest())).pools

    async def remove(self, source: Reference) -> None:
        request = types.RemovePoolRequest(source=reference(source))
        await ask(self._channel, _rpc.Pools.Remove, request)


class Secrets:
    """Values that VMs use and never see."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def set(self, name: str, value: str | bytes) -> None:
        request = types.SetSecretRequest(name=name, value=binary(value))
        await ask(self._channel, _rpc.Secrets.Set, request)

    async def list(self) -> builtins.list[str]:
        """Their names."""
        found = await ask(self._channel, _rpc.Secrets.List, types.ListSecretsRequest())
        return [secret.name for secret in found.secrets]

    async def remove(self, name: str) -> None:
        await ask(self._channel, _rpc.Secrets.Remove, types.RemoveSecretRequest(name=name))


class Tokens:
    """Who may use the engine over TCP."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def create(self, name: str = "", *, read_only: bool = False) -> types.Token:
        """Only this result has the `token` itself."""
        request = types.CreateTokenRequest(name=name, read_only=read_only)
        return await ask(self._channel, _rpc.Tokens.Create, request)

    async def list(self) -> builtins.list[types.Token]:
        return (await ask(self._channel, _rpc.Tokens.List, types.ListTokensRequest())).tokens

    async def remove(self, name: str) -> None:
        await ask(self._channel, _rpc.Tokens.Remove, types.RemoveTokenRequest(name=name))

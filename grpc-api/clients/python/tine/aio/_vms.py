"""VMs, and the snapshots that they become and start from."""
import contextlib

from .. import _arguments, _rpc, types
from .._arguments import (Callback, Command, Count, Duration, Pairs, Reference, Size, Words, argv,
                          duration_ms, pairs, policy, reference, words)
from .._call import Call, Channel, required
from .._errors import InvalidArgumentError, NotFoundError
from .._output import ExecResult, command_line
from ._entries import Entry, Info, Recording, relay
from ._files import Files, SnapshotFiles
from ._processes import MAX_OUTPUT, Attachment, Process, Stdin, execute
from ._sessions import Connection, Console, View
from ._streams import ask, begin
from ._waiting import wait


class Source(Entry[Info]):
    """What forks start from. `allow` and `secrets` add to its policy."""

    async def fork(self, count: int = 1, *, name: str = "", prefix: str = "", exact: bool = False,
                   labels: Pairs = None, allow: Words = (), secrets: Words = (),
                   pcap: bool = False, no_network: bool = False,
                   idle_suspend: Duration | None = None, delete_after: Duration | None = None,
                   snapshot_every: Duration | None = None, keep_last: Count | None = None,
                   keep_for: Duration | None = None) -> "Forks":
        """Running copies. All start, or none remain. They outlast their source."""
        if count < 1:
            raise InvalidArgumentError(f"the count of forks must be at least 1, not {count}")
        schedule, off = _arguments.schedule(
            idle_suspend=idle_suspend, delete_after=delete_after, snapshot_every=snapshot_every,
            keep_last=keep_last, keep_for=keep_for)
        forked = await ask(self._channel, _rpc.Vms.Fork, types.ForkRequest(
            source=self.id, count=count, name=name, prefix=prefix, exact=exact,
            labels=pairs(labels), policy=policy(allow, secrets, pcap), no_network=no_network,
            schedule=schedule, no_idle_suspend="idle_suspend_ms" in off))
        return Forks(Vm(self._channel, info, made_here=True) for info in forked.vms)

    async def explore(self, tries: Words, *, check: str = "", score: str = "", keep: int = 0,
                      first: bool = False, promote: bool = False, jobs: int = 0,
                      timeout: Duration | None = None, env: Pairs = None, cwd: str = "",
                      user: str = "", allow: Words = (), secrets: Words = (),
                      no_network: bool = False) -> types.Exploration:
        """Runs each shell command in a fork of its own, and ranks them. Maybe none passes."""
        options = _arguments.branch_options(
            jobs, timeout, env, cwd, user, policy(allow, secrets), no_network)
        return await ask(self._channel, _rpc.Branches.Explore, types.ExploreRequest(
            source=self.id, tries=words(tries), check=check, score=score, keep=keep, first=first,
            promote=promote, options=options))

    async def record(self, command: Command, *, name: str = "", cold: bool = False,
                     timeout: Duration | None = None, env: Pairs = None, cwd: str = "",
                     user: str = "", labels: Pairs = None, allow: Words = (), secrets: Words = (),
                     pcap: bool = False, no_network: bool = False,
                     on_stdout: Callback[str] = None, on_stderr: Callback[str] = None,
                     on_progress: Callback[types.Progress] = None) -> Recording:
        """Runs a command in a fork, so that it can be replayed. Its status is in `info.outcome`."""
        call = Call(self._channel, _rpc.Recordings.Record, types.RecordRequest(
            source=self.id, name=name, cold=cold, command=argv(command), environment=pairs(env),
            directory=cwd, user=user, timeout_ms=duration_ms(timeout), labels=pairs(labels),
            policy=policy(allow, secrets, pcap), no_network=no_network))
        last = await relay(call, on_stdout, on_stderr, on_progress)
        return Recording(self._channel, required(last.recording))


class Snapshot(Source[types.Snapshot]):
    _kind = "snapshot"

    @property
    def files(self) -> SnapshotFiles:
        return SnapshotFiles(self._channel, self.id)


class Vm(Source[types.Vm]):
    """`with` removes a VM that `create` or `fork` returned, and leaves one that was looked up."""

    _kind = "vm"

    def __init__(self, channel: Channel, info: types.Vm, made_here: bool = False,
                 lease: object = None) -> None:
        super().__init__(channel, info)
        self.files = Files(channel, info.id)
        self._made_here = made_here
        self._lease = lease  # a call, which is cancelled when it is dropped

    async def __aenter__(self) -> "Vm":
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._made_here:
            with contextlib.suppress(NotFoundError):
                await self.remove()

    # Processes

    async def exec(self, command: Command, *, timeout: Duration | None = None, env: Pairs = None,
                   cwd: str = "", user: str = "", stdin: Stdin | None = None, check: bool = False,
                   on_stdout: Callback[str] = None, on_stderr: Callback[str] = None,
                   checkpoint: bool = False, max_output: Size = MAX_OUTPUT) -> ExecResult:
        """Runs a string under `sh -c`, or a list as it is. An interruption kills it.

        Raises CommandTimeoutError past `timeout` and, with `check`, CommandError unless it exits
        with 0. The result has the last `max_output` of each stream.
        """
        running = await self.stream(command, timeout=timeout, env=env, cwd=cwd, user=user,
                                    stdin=stdin, checkpoint=checkpoint, max_output=max_output)
        return await running.wait(check=check, on_stdout=on_stdout, on_stderr=on_stderr)

    async def stream(self, command: Command, *, timeout: Duration | None = None, env: Pairs = None,
                     cwd: str = "", user: str = "", stdin: Stdin | bool | None = None,
                     terminal: tuple[int, int] | None = None, checkpoint: bool = False,
                     max_output: Size = MAX_OUTPUT) -> Attachment:
        """Starts a command, which is killed if the stream is closed before it ends.

        `stdin=True` keeps that open for `write`. `terminal` is rows and columns. The command `[]`
        is the user's login shell.
        """
        start = _arguments.start(self.id, command, timeout, env, cwd, user, bool(stdin), terminal)
        if checkpoint:
            await self.checkpoint(command_line(start.command))
        return await execute(self._channel, start, stdin, max_output)

    async def spawn(self, command: Command, *, timeout: Duration | None = None, env: Pairs = None,
                    cwd: str = "", user: str = "", stdin: bool = False,
                    terminal: tuple[int, int] | None = None) -> Process:
        """Starts a command, and leaves it running."""
        start = _arguments.start(self.id, command, timeout, env, cwd, user, stdin, terminal,
                                 detach=True)
        event = await ask(self._channel, _rpc.Processes.Exec, types.ExecRequest(start=start))
        return Process(self._channel, self.id, required(event.started))

    async def processes(self) -> list[Process]:
        """Those that any client started, oldest first."""
        request = types.ListProcessesRequest(vm=self.id)
        found = await ask(self._channel, _rpc.Processes.List, request)
        return [Process(self._channel, self.id, info) for info in found.processes]

    # State

    async def snapshot(self, name: str = "", *, labels: Pairs = None) -> Snapshot:
        """Captures memory and disk. The VM runs on."""
        request = types.TakeSnapshotRequest(vm=self.id, name=name, labels=pairs(labels))
        return Snapshot(self._channel, await ask(self._channel, _rpc.Vms.TakeSnapshot, request))

    async def checkpoint(self, note: str = "") -> Snapshot:
        """An automatic snapshot, for `undo` and `bisect`."""
        request = types.CheckpointRequest(vm=self.id, command=note)
        return Snapshot(self._channel, await ask(self._channel, _rpc.Vms.Checkpoint, request))

    async def rollback(self, snapshot: Reference, *, discard: bool = False) -> None:
        """Takes on a snapshot's state. `undo` reverses that, unless `discard` is set."""
        request = types.RollbackRequest(vm=self.id, snapshot=reference(snapshot), discard=discard)
        self.info = await ask(self._channel, _rpc.Vms.Rollback, request)

    async def undo(self) -> None:
        """Goes back to the latest checkpoint, or to what the latest rollback replaced."""
        self.info = await ask(self._channel, _rpc.Vms.Undo, types.UndoRequest(vm=self.id))

    async def bisect(self, check: str, *, jobs: int = 0, timeout: Duration | None = None,
                     env: Pairs = None, cwd: str = "", user: str = "", allow: Words = (),
                     secrets: Words = (), no_network: bool = False) -> types.Bisection:
        """Finds the first checkpoint at which a shell command fails."""
        options = _arguments.branch_options(
            jobs, timeout, env, cwd, user, policy(allow, secrets), no_network)
        request = types.BisectRequest(vm=self.id, check=check, options=options)
        return await ask(self._channel, _rpc.Branches.Bisect, request)

    async def suspend(self) -> None:
        self.info = await ask(self._channel, _rpc.Vms.Suspend, types.SuspendRequest(vm=self.id))

    async def resume(self, *, cold: bool = False) -> None:
        """`cold` boots the disk, and gives up the memory."""
        request = types.ResumeRequest(vm=self.id, cold=cold)
        self.info = await ask(self._channel, _rpc.Vms.Resume, request)

    async def stop(self, *, force: bool = False) -> None:
        """Powers off, and keeps the disk. `force` does not ask the guest."""
        request = types.StopRequest(vm=self.id, force=force)
        self.info = await ask(self._channel, _rpc.Vms.Stop, request)

    # Settings

    async def set_timers(self, *, idle_suspend: Duration | None = None,
                         delete_after: Duration | None = None,
                         snapshot_every: Duration | None = None, keep_last: Count | None = None,
                         keep_for: Duration | None = None) -> None:
        """What is left out stays as it is, and "off" clears."""
        schedule, off = _arguments.schedule(
            idle_suspend=idle_suspend, delete_after=delete_after, snapshot_every=snapshot_every,
            keep_last=keep_last, keep_for=keep_for)
        request = types.ChangeScheduleRequest(vm=self.id, set=schedule, clear=off)
        self.info = await ask(self._channel, _rpc.Vms.ChangeSchedule, request)

    async def change_policy(self, *, allow: Words = (), secrets: Words = (), pcap: bool = False,
                            revoke: Words = ()) -> None:
        """Adds to what the VM may reach. `revoke` takes rules, `NAME@HOST` and "pcap"."""
        self.info = await ask(self._channel, _rpc.Vms.ChangePolicy, types.ChangePolicyRequest(
            vm=self.id, add=policy(allow, secrets, pcap), revoke=words(revoke)))

    # Ways in

    async def forward(self, port: int, *, listen: str | None = None, unix_socket: bool = False
                      ) -> str:
        """A lasting address on the engine's host, `HOST:PORT` or `unix:PATH`, for a guest's port.

        Only the engine's owner may use it, unless it is the `HOST:PORT` given as `listen`.
        """
        if listen is not None and unix_socket:
            raise InvalidArgumentError("a forward has listen or unix_socket, and not both")
        request = types.AddForwardRequest(
            vm=self.id, port=port, listen=listen, unix_socket=unix_socket or None)
        return (await ask(self._channel, _rpc.Ports.AddForward, request)).address

    async def remove_forward(self, port: int) -> None:
        request = types.RemoveForwardRequest(vm=self.id, port=port)
        await ask(self._channel, _rpc.Ports.RemoveForward, request)

    async def connect(self, port: int) -> Connection:
        """It goes through the API, so it also reaches the guest of a remote engine."""
        request = types.ConnectRequest(vm=self.id, port=port, confirm=True)
        connection = Connection(self._channel, request)
        await begin(connection._call)
        return connection

    async def console(self, *, follow: bool = False) -> Console:
        """Recent output and, with `follow`, all that comes."""
        request = types.ConsoleRequest(vm=self.id, follow=follow, until_input_ends=follow)
        console = Console(self._channel, request)
        await wait(console._call.begin, console._call.cancel)
        return console

    async def screenshot(self, *, page: str = "", full_page: bool = False,
                         timeout: Duration | None = None) -> types.ScreenshotResponse:
        """Of a browser. `page` is an id, or a part of an address or title."""
        return await ask(self._channel, _rpc.Browser.Screenshot, types.ScreenshotRequest(
            vm=self.id, page=page, full_page=full_page, timeout_ms=duration_ms(timeout)))

    async def view(self, *, page: str = "", wake: bool = True) -> View:
        """Of a browser, live. Without `wake`, a suspended VM is an error."""
        view = View(self._channel, types.ViewRequest(vm=self.id, page=page, wake=wake))
        await wait(view._call.begin, view._call.cancel)
        return view


class Forks(list[Vm]):
    """`with` removes those that are in the list at its end."""

    async def __aenter__(self) -> "Forks":
        return self

    async def __aexit__(self, *_: object) -> None:
        async with contextlib.AsyncExitStack() as stack:
            for vm in self:
                await stack.enter_async_context(vm)

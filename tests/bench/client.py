"""Tine's side: an engine on an open gRPC channel, and its VMs."""
import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import]

from common import BUILD, TIMEOUT_S, run_program
from guest import PAYLOAD, Guest
from messages import api


class Engine:
    def __init__(self, home: Path, pool: bool) -> None:
        self.home = home
        self._environment = {**os.environ, "TINE_HOME": str(home)}
        self._environment.pop("TINE_HOST", None)
        if not pool:
            self._environment["TINE_POOL_SIZE"] = "0"

    def start(self) -> None:
        socket = json.loads(self.command("engine", "start", "--json"))["socket"]
        self._channel = grpc.insecure_channel(f"unix:{socket}")
        self.vms = api().VmsStub(self._channel)
        self.ports = api().PortsStub(self._channel)
        self.processes = api().ProcessesStub(self._channel)
        self._engine = api().EngineStub(self._channel)
        self.status()

    def stop(self) -> None:
        self._channel.close()
        self.command("engine", "stop")

    def command(self, *arguments: object) -> str:
        return run_program(BUILD / "tine", *arguments, environment=self._environment)

    def status(self) -> Any:
        return self._engine.GetStatus(api().GetStatusRequest(), timeout=TIMEOUT_S)

    def call(self, method: str, **fields: object) -> Any:
        """Calls a method of the service Vms."""
        request = getattr(api(), f"{method}Request")(**fields)
        return getattr(self.vms, method)(request, timeout=TIMEOUT_S)

    def create(self, source: str, **options: object) -> "Vm":
        return Vm(self, self.call("Create", source=source, **options).id)

    def remove_vms(self) -> None:
        # The command starts another engine if this one has died.
        if names := self.command("ls", "--quiet").split():
            self.command("rm", "--force", *(f"vm/{name}" for name in names))


@contextlib.contextmanager
def running_engine(home: Path, pool: bool = True) -> Iterator[Engine]:
    """An engine for a home that has no VMs, before or afterwards."""
    engine = Engine(home, pool)
    engine.start()
    try:
        yield engine
    finally:
        try:
            engine.remove_vms()
        finally:
            engine.stop()


class Vm(Guest):
    def __init__(self, engine: Engine, id: str) -> None:
        self.engine = engine
        self.id = id

    def execute(self, **start: object) -> Iterable[Any]:
        request = api().ExecRequest(start=api().Start(vm=self.id, **start))
        return list(self.engine.processes.Exec(iter([request]), timeout=TIMEOUT_S))

    def install(self, payload: Path) -> None:
        self.engine.command("cp", payload, f"{self.id}:{PAYLOAD}")
        self.mark()

    def inspect(self) -> Any:
        return self.engine.call("Inspect", reference=self.id).vm

    def snapshot(self) -> Any:
        return self.engine.call("TakeSnapshot", vm=self.id)

    def fork(self, count: int = 1) -> list["Vm"]:
        forks = self.engine.call("Fork", source=self.id, count=count, prefix="fork").vms
        return [Vm(self.engine, fork.id) for fork in forks]

    def rollback(self, snapshot_id: str) -> None:
        self.engine.call("Rollback", vm=self.id, snapshot=snapshot_id)

    def suspend(self) -> None:
        self.engine.call("Suspend", vm=self.id)

    def resume(self) -> None:
        self.engine.call("Resume", vm=self.id)

    def remove(self) -> None:
        self.engine.call("Remove", reference=self.id, force=True)

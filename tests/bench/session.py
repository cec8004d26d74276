"""What the groups of one run share. They work on copies, so the kept home does not grow, and
no run finds an earlier one's pages in the store."""
import contextlib
import dataclasses
import functools
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from client import Engine, Vm, running_engine
from common import copy, timed
from footprint import anonymous_mib
from guest import Guest, build_payload
from preparation import prepare_home
from report import Reference
from stock.domain import Domain
from stock.hypervisor import Hypervisor


@dataclasses.dataclass(frozen=True)
class Settings:
    image: str
    rounds: int
    gap_s: float
    forks: int
    idle_forks: int
    browsing_rounds: int


@dataclasses.dataclass(frozen=True)
class Baseline:
    save: Reference
    restore: Reference
    save_and_restore: Reference
    memory: Reference
    compressed_save: Reference
    save_mib: float


class Session:
    def __init__(self, settings: Settings, home: Path, work: Path, large: bool) -> None:
        self.settings = settings
        self.rounds = range(settings.rounds)
        self.has_page = settings.image == "browser"
        self.work = work
        self.payload = work / "payload"
        build_payload(self.payload)
        self.hypervisor = Hypervisor(work / "stock")
        self.machine, self._stock_source = prepare_home(home, settings.image, self.payload,
                                                        self.hypervisor, large)
        self._kept_home = home
        self._home = self._copy_home()
        self._first_snapshot: Any = None

    def pause(self, share: float = 1) -> None:
        """The few seconds between one operation and the next."""
        time.sleep(self.settings.gap_s * share)

    def check(self, guest: Guest) -> None:
        guest.check(page=self.has_page)

    def engine(self, pool: bool = True) -> contextlib.AbstractContextManager[Engine]:
        return running_engine(self._home, pool)

    @contextlib.contextmanager
    def engine_with_new_store(self) -> Iterator[Engine]:
        home = self._copy_home()
        with running_engine(home) as engine:
            yield engine
        shutil.rmtree(home)

    def new_vm(self, engine: Engine) -> Vm:
        """Starts from the image, opens the page and is snapshotted, all as a user would do it."""
        vm = engine.create(self.settings.image)
        vm.install(self.payload)
        if self.has_page:
            vm.open_page()
        self.check(vm)
        self.pause()
        snapshot = vm.snapshot()
        self._first_snapshot = self._first_snapshot or snapshot
        return vm

    def first_snapshot(self, engine: Engine) -> Any:
        """That of the run's first new_vm()."""
        if not self._first_snapshot:
            self.new_vm(engine).remove()
        return self._first_snapshot

    def restored_vm(self, engine: Engine) -> Vm:
        """A quicker way to the same state, for rows that do not depend on a VM's past."""
        return engine.create(self.first_snapshot(engine).id)

    def base_vm(self, engine: Engine, **size: int) -> Vm:
        vm = engine.create("base", **size)
        vm.install(self.payload)
        return vm

    @contextlib.contextmanager
    def stock(self) -> Iterator[Domain]:
        with Domain(self.hypervisor, self.machine, self._stock_source) as domain:
            domain.load()
            self.check(domain)
            yield domain

    @contextlib.contextmanager
    def booted_stock(self, memory_bytes: int) -> Iterator[Domain]:
        machine = dataclasses.replace(self.machine, memory_bytes=memory_bytes)
        with Domain(self.hypervisor, machine, self._stock_source) as domain:
            domain.boot()
            yield domain

    @functools.cached_property
    def baseline(self) -> Baseline:
        """Ask for it while nothing else runs."""
        saves, restores, memories = [], [], []
        with self.stock() as domain:
            for round in self.rounds:
                saves.append(timed(domain.save)[0])
                if round == 0:
                    save_mib, compressed_mib = domain.save_mib(), domain.compressed_save_mib()
                restores.append(timed(domain.restore)[0])
                domain.discard_save()
                self.pause()
                memories.append(anonymous_mib(domain.pid()))
                self.check(domain)
        return Baseline(
            Reference("stock save", saves), Reference("stock restore", restores),
            Reference("stock save and restore", [a + b for a, b in zip(saves, restores)]),
            Reference("stock copy", memories),
            Reference("stock save after `zstd -1`", [compressed_mib]), save_mib)

    def _copy_home(self) -> Path:
        home = Path(tempfile.mkdtemp(prefix="home-", dir=self.work))
        copy(self._kept_home / "store", *self._kept_home.glob("kvm-verdict"), home)
        return home

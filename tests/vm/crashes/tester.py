"""A home beside its model. Each step ends with the two compared."""
import collections
import contextlib
import subprocess
import time
from dataclasses import replace

from faults import Faults
from harness import COMMAND_TIMEOUT_S, WAIT_TIMEOUT_S, Vm, kill, process_exists

from . import leftovers, model, power, workload
from .processes import DISK_SERVER, ENGINE, QEMU, Processes

ORIGIN = "origin"  # the snapshot of a VM whose workload has just started

# Victims. The engine goes first, so that it sees nothing of the others' end.
EVERYTHING = (ENGINE, DISK_SERVER, QEMU)
POWER = (*EVERYTHING, "power")


class CrashTester:
    """`tine` is a seeded home in which nothing runs yet."""

    def __init__(self, tine, choices, pool_size=0, gc_delay="never"):
        self.tine = tine
        self.random = choices
        self.pool_size = pool_size
        (tine.home / "tine.conf").write_text(f"gc-delay = {gc_delay}\n")
        self.faults = Faults(tine.home.with_name("faults"))
        self.power = power.PowerSupply(tine.home)
        self.processes = Processes(tine.home)
        sanitizer = tine.environment.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        tine.environment |= self.faults.environment | self.power.environment | {
            "TINE_POOL_SIZE": str(pool_size), "ASAN_OPTIONS": sanitizer}

        self.count = 0
        self.history = collections.deque(maxlen=12)
        self.qemus_died = False
        self.vms = {}  # as last listed, by name
        self.addresses = {}  # by the VM's id and the port
        self.rings = {}  # of each snapshot that has been a VM's latest, by id
        self.seeded = set(tine.names("snapshots") + tine.names("images"))

        first = tine.create()
        workload.start(first)
        self.blocks = workload.locate(tine.run("forward", first, workload.PORT).stdout.strip())
        tine.snapshot(first, "--name", ORIGIN)
        tine.run("rm", "--force", first)
        self.world = model.World(snapshots={ORIGIN: model.Vm(workload.EMPTY)})

    def number(self):
        self.count += 1
        return self.count

    # Acting

    def begin(self, operation, note=""):
        self.history.append(f"{operation} {note}")
        verb, *arguments = operation.arguments
        if verb == "write":
            argv = workload.command_to_add(self.address(arguments[0]), arguments[1])
            return subprocess.Popen(argv, stderr=subprocess.PIPE)
        client = self.tine.spawn(*operation.arguments, stdout=subprocess.DEVNULL)
        with contextlib.suppress(BrokenPipeError), client.stdin:
            client.stdin.write(operation.input)
        client.stdin = None
        return client

    def finish(self, operation, client, may_fail, thorough=True):
        complaint = client.communicate(timeout=COMMAND_TIMEOUT_S)[1]
        self.history[-1] += f" -> {client.returncode} {complaint.decode().strip()}"
        assert client.returncode == 0 or may_fail, self.report("it failed")
        if client.returncode == 0:
            self.reconcile(operation.outcomes[-1:], operation, thorough)
        else:
            self.reconcile(operation.outcomes, operation, thorough)
            vms = {name: replace(vm, undo=None) for name, vm in self.world.vms.items()}
            self.world = self.world.with_vms(vms)
        return client.returncode == 0

    def do(self, action, *arguments):
        self.perform(action(self.world, *arguments))

    def perform(self, operation):
        self.finish(operation, self.begin(operation), may_fail=False, thorough=False)

    def restart_workload(self, name):
        """In a VM that has booted from its disk."""
        workload.start(Vm(self.tine, name))
        self.reconcile([self.world.changed(name, state="running")])

    def crash(self, victims, client=None, arrived=None, spare_cache=True):
        """Kills them. In a power cut, `arrived` chooses what unsynced things are kept."""
        self.qemus_died |= QEMU in victims
        if victims != POWER:
            self.processes.kill(*victims)
            return
        if client:
            client.kill()
            client.wait()
        while self.processes.find(*EVERYTHING):
            self.processes.kill(*EVERYTHING)
        at_random = power.by_chance(self.random.choice((0, 0.5, 0.5)), self.random.random())
        self.power.cut(arrived or at_random, spare_cache)

    def await_point(self, point, client):
        """The process that has met the point, or None if the operation ended without."""
        while client.poll() is None and not self.faults.fired(point):
            time.sleep(0.005)
        return self.faults.disarm(point)

    def kill_at(self, operation, point, victims=None, arrived=None):
        """By default, the victim is whoever passes the point. Returns whether anyone did."""
        self.faults.arm(point, "wait" if victims else "kill")
        client = self.begin(operation, f"[kill {victims or 'there'} at {point}]")
        pid = self.await_point(point, client)
        if pid and victims:
            self.crash(victims, client, arrived)
        elif pid:
            with contextlib.suppress(ProcessLookupError):
                kill(pid)
        self.faults.release(point)
        self.finish(operation, client, may_fail=pid and victims != (DISK_SERVER,))
        return bool(pid)

    def kill_after(self, operation, delay_s, victims):
        client = self.begin(operation, f"[kill {victims} after {delay_s:.3f} s]")
        with contextlib.suppress(subprocess.TimeoutExpired):
            client.wait(delay_s)
        self.crash(victims, client)
        self.finish(operation, client, may_fail=victims != (DISK_SERVER,))

    def fail_at(self, operation, point):
        self.faults.arm(point, "fail")
        client = self.begin(operation, f"[fail at {point}]")
        pid = self.await_point(point, client)
        self.faults.release(point)
        self.finish(operation, client, may_fail=bool(pid))
        return bool(pid)

    # Comparing

    def report(self, problem):
        log = (self.tine.home / "engine.log").read_text(errors="replace").splitlines()
        log = [line for line in log if "is listening" not in line]
        return "\n".join([problem, "after:", *self.history, "engine.log:", *log[-12:]])

    def address(self, name):
        key = self.vms[name]["id"], workload.PORT
        if key not in self.addresses:
            self.addresses[key] = self.tine.run("forward", name, workload.PORT).stdout.strip()
        return self.addresses[key]

    def list_vms(self):
        """Returns a complaint for each QEMU whose end the engine has yet to note."""
        self.vms = {vm["name"]: vm for vm in self.tine.json("ls")}
        return [f"{name} is listed as running" for name, vm in self.vms.items()
                if "pid" in vm and not process_exists(vm["pid"])]

    def check_forwards(self):
        """Each keeps its address for as long as it exists."""
        listed = {(vm["id"], forward["port"]): forward["address"]
                  for vm in self.vms.values() for forward in vm["forwards"]}
        ids = {vm["id"] for vm in self.vms.values()}
        for (vm_id, port), address in self.addresses.items():
            if (vm_id, port) in listed or (vm_id in ids and port == workload.PORT):
                assert listed.get((vm_id, port)) == address, self.report("a forward has moved")
        self.addresses = listed

    def observe(self, asked):
        """The home as a World, with the rings of the running VMs among `asked`."""
        self.check_forwards()
        vms = {}
        for name, vm in self.vms.items():
            is_asked = name in asked and vm["state"] == "running"
            vms[name] = model.Vm(
                workload.ask(self.address(name)) if is_asked else None, vm["state"],
                frozenset(forward["port"] for forward in vm["forwards"]) - {workload.PORT},
                frozenset(vm["policy"]["allow"]), vm["schedule"]["keep_last"])
            assert bool(vm["failure"]) == (vm["state"] == "failed"), self.report("no reason given")
        snapshots = self.tine.json("ls", "snapshots")
        assert {vm["snapshot"] for vm in self.vms.values()} <= {s["id"] for s in snapshots}, \
            self.report("a VM's latest snapshot is gone")
        return model.World(
            vms, dict.fromkeys(each["name"] for each in snapshots if not each["automatic"]),
            frozenset(self.tine.run("secret", "ls").stdout.split()),
            frozenset(self.tine.names("images")) - self.seeded)

    def halted_rings(self):
        """Those on the disks that no QEMU has."""
        exports = b""
        for export in self.tine.home.glob("exports/*"):
            with contextlib.suppress(FileNotFoundError):
                exports += export.read_bytes()
        return sorted(
            workload.read_disk(self.tine, disk, self.disk_bytes(), self.blocks)
            for disk in self.tine.home.glob("disks/*") if bytes(disk) not in exports)

    def disk_bytes(self):
        return next(iter(self.vms.values()))["machine"]["disk_bytes"]

    def await_no_complaint(self, complain):
        deadline = time.monotonic() + WAIT_TIMEOUT_S
        while complaints := complain():
            assert time.monotonic() < deadline, self.report(str(complaints))
            time.sleep(0.1)

    def check_leftovers(self):
        """What is being tidied away, or made for the pool, gets time to settle."""
        self.await_no_complaint(
            lambda: leftovers.find(self.tine.home, self.processes, self.vms.values(),
                                   self.pool_size))

    def fit(self, world, seen, halted_rings):
        """Returns `world`, with any VMs failed that may have and did, if that is what was seen."""
        for name in world.named("running") if self.qemus_died else []:
            if name in seen.named("failed"):
                world = world.changed(name, state="failed")
        unasked = {name: replace(vm, ring=None) for name, vm in world.vms.items()
                   if name in seen.vms and seen.vms[name].ring is None}
        visible = replace(world.with_vms(unasked), snapshots=dict.fromkeys(world.snapshots))
        halted = sorted(world.vms[name].ring for name in world.named("stopped", "failed"))
        return world if visible == seen and halted_rings in (None, halted) else None

    def reconcile(self, outcomes, operation=None, thorough=True):
        """Finds which of the outcomes is true. Unless `thorough`, it asks only the guests that
        the operation named or made."""
        self.await_no_complaint(self.list_vms)
        asked = [name for name in self.vms
                 if thorough or name in operation.arguments or name not in self.world.vms]
        if thorough:
            self.check_leftovers()
        seen = self.observe(asked)
        halted_rings = self.halted_rings() if thorough else None
        fitting = [world for each in outcomes if (world := self.fit(each, seen, halted_rings))]
        assert fitting, self.report(f"found {seen}\nand disks {halted_rings}\nfor {outcomes}")
        self.world = fitting[0]
        self.qemus_died = False
        for name, vm in self.vms.items():
            self.rings.setdefault(vm["snapshot"], self.world.vms[name].ring)
        for name in self.world.named("running") if thorough else []:
            assert any(not process.get("exit") for process in self.tine.json("proc ls", name))

    def roll_back_to_latest(self, name, *flags):
        latest = self.vms[name]["snapshot"]
        return model.rollback(self.world, name, latest, self.rings[latest], *flags)

    def verify_all(self):
        """Starts every state that was acknowledged, and leaves no VM."""
        self.reconcile([self.world])
        for name in self.world.named("suspended"):
            self.do(model.resume, name)
        for name in list(self.world.vms):
            self.do(model.remove, name)
        for source in list(self.world.snapshots):
            self.do(model.create, source, "check")
            self.do(model.remove, "check")
        self.check_leftovers()

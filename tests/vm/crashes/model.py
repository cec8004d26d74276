"""What a home should hold, and what each operation makes of that. It does no I/O."""
import dataclasses
from dataclasses import dataclass, field, replace

from . import workload


@dataclass(frozen=True)
class Vm:
    ring: tuple
    state: str = "running"
    ports: frozenset = frozenset()
    allowed: frozenset = frozenset()
    keep_last: int = 0
    undo: tuple | None = field(default=None, compare=False)  # the ring that `undo` gives, if known


@dataclass(frozen=True)
class World:
    vms: dict = field(default_factory=dict)
    snapshots: dict = field(default_factory=dict)  # the Vm that a fork of each is
    secrets: frozenset = frozenset()
    images: frozenset = frozenset()

    def with_vms(self, vms):
        return replace(self, vms=self.vms | vms)

    def changed(self, name, **changes):
        return self.with_vms({name: replace(self.vms[name], **changes)})

    def named(self, *states):
        return [name for name, vm in self.vms.items() if vm.state in states]


@dataclasses.dataclass
class Operation:
    """`outcomes` are the worlds that it may leave. Only the last may follow an acknowledgement."""
    arguments: tuple
    outcomes: list
    input: bytes = b""

    def __str__(self):
        return " ".join(map(str, self.arguments))


def atomic(before, after, *arguments, **options):
    return Operation(arguments, [before, after], **options)


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


def fork_of(world, source):
    vm = world.vms.get(source) or world.snapshots[source]
    return Vm(vm.ring, allowed=vm.allowed)


def write(world, vm, number):
    """No verb of Tine's: the guest's workload adds a number."""
    after = world.changed(vm, ring=workload.added(world.vms[vm].ring, number))
    return atomic(world, after, "write", vm, number)


def snapshot(world, vm, name):
    after = replace(world, snapshots=world.snapshots | {name: fork_of(world, vm)})
    return atomic(world, after, "snapshot", vm, "--name", name)


def checkpoint(world, vm):
    after = world.changed(vm, undo=world.vms[vm].ring)
    return atomic(world, after, "exec", vm, "--checkpoint", "--", "true")


def fork(world, source, prefix, count):
    forks = {f"{prefix}-{number + 1}": fork_of(world, source) for number in range(count)}
    return atomic(world, world.with_vms(forks), "fork", source, "--prefix", prefix, "-n", count)


def create(world, source, name):
    after = world.with_vms({name: fork_of(world, source)})
    return atomic(world, after, "create", source, "--name", name)


def suspend(world, vm):
    return atomic(world, world.changed(vm, state="suspended"), "suspend", vm)


def resume(world, vm, *flags):
    return atomic(world, world.changed(vm, state="running"), "resume", vm, *flags)


def stop(world, vm, *flags):
    return atomic(world, world.changed(vm, state="stopped"), "stop", vm, *flags)


def switch(world, vm, ring, undo, *arguments):
    """The VM gets the other state in one commit, suspended, and is then resumed."""
    switched = world.changed(vm, ring=ring, undo=undo, state="suspended")
    return Operation(arguments, [world, switched, switched.changed(vm, state="running")])


def rollback(world, vm, target, ring, *flags):
    old = world.vms[vm]
    undoable = old.state == "running" and "--discard" not in flags
    return switch(world, vm, ring, old.ring if undoable else None, "rollback", vm, target, *flags)


def undo(world, vm):
    return switch(world, vm, world.vms[vm].undo, None, "undo", vm)


def remove(world, name):
    after = replace(world, vms=without(world.vms, name), snapshots=without(world.snapshots, name),
                    images=world.images - {name})
    return atomic(world, after, "rm", "--force", name)


def toggle_forward(world, vm, port):
    ports = world.vms[vm].ports
    flags = ["--remove"] if port in ports else []
    return atomic(world, world.changed(vm, ports=ports ^ {port}), "forward", vm, port, *flags)


def toggle_rule(world, vm, host):
    allowed = world.vms[vm].allowed
    flag = "--revoke" if host in allowed else "--allow"
    return atomic(world, world.changed(vm, allowed=allowed ^ {host}), "policy", vm, flag, host)


def toggle_secret(world, name):
    after = replace(world, secrets=world.secrets ^ {name})
    verb = "rm" if name in world.secrets else "set"
    return atomic(world, after, "secret", verb, name, input=b"value")


def keep_last(world, vm, count):
    """A limit may take the checkpoint that `undo` would go to."""
    after = world.changed(vm, keep_last=count, undo=None)
    return atomic(world, after, "set", vm, "--keep-last", count)


def build_image(world, dockerfile, name):
    after = replace(world, images=world.images | {name})
    return atomic(world, after, "image", "build", dockerfile, "--name", name)


def import_bundle(world, bundle, original, name):
    after = replace(world, snapshots=world.snapshots | {name: world.snapshots[original]})
    return atomic(world, after, "import", bundle, "--name", name)


def invisible(world, *arguments):
    """One that must change nothing that a user has, such as gc."""
    return Operation(arguments, [world])

"""Many clients at once get the answers, and leave the state, of some serial order.

TINE_RACE_SEED and TINE_RACE_ROUNDS choose other and longer runs."""
import concurrent.futures
import itertools
import os
import random

import grpc
import pytest

from serial_order import Call, Machine, find_order

SEED = int(os.environ.get("TINE_RACE_SEED", 1))
ROUNDS = int(os.environ.get("TINE_RACE_ROUNDS", 6))
CLIENTS = 5
CALLS_PER_CLIENT = 3

# So few names that they clash.
VMS = ("vm/main", "vm/twin")
SNAPSHOTS = ("snapshot/one", "snapshot/two")


def bare(reference):
    return reference.partition("/")[2]


class Clients:
    """Makes calls from any thread, and keeps their history."""

    def __init__(self, api):
        self.api = api
        self.history = []
        self.clock = itertools.count()
        self.words = (f"w{number}" for number in itertools.count())

    def outline(self, vm):
        return (vm.state == self.api.VM_STATE_RUNNING, frozenset(vm.policy.allow),
                frozenset(forward.port for forward in vm.forwards))

    def add_word(self, vm, word):
        script = f"printf '{word} ' >> /root/words; read -r words < /root/words; echo $words"
        start = self.api.Start(vm=vm, command=["sh", "-c", script])
        events = self.api.processes.Exec(iter([self.api.ExecRequest(start=start)]))
        words = b"".join(event.output.data for event in events).decode().split()
        return tuple(words[:words.index(word)])

    def send(self, verb, subject, argument):
        api, vms = self.api, self.api.vms
        match verb:
            case "exec":
                return self.add_word(subject, argument)
            case "snapshot":
                taken = vms.TakeSnapshot(api.TakeSnapshotRequest(vm=subject, name=bare(argument)))
                return frozenset(taken.policy.allow)
            case "fork":
                forks = vms.Fork(api.ForkRequest(source=subject, name=bare(argument)))
                return frozenset(forks.vms[0].policy.allow)
            case "suspend":
                return self.outline(vms.Suspend(api.SuspendRequest(vm=subject)))
            case "resume":
                return self.outline(vms.Resume(api.ResumeRequest(vm=subject)))
            case "rollback":
                request = api.RollbackRequest(vm=subject, snapshot=argument)
                return self.outline(vms.Rollback(request))
            case "undo":
                return self.outline(vms.Undo(api.UndoRequest(vm=subject)))
            case "allow":
                request = api.ChangePolicyRequest(vm=subject, add=api.Policy(allow=[argument]))
                return self.outline(vms.ChangePolicy(request))
            case "inspect":
                return self.outline(vms.Inspect(api.InspectRequest(reference=subject)).vm)
            case "forward":
                api.ports.AddForward(api.AddForwardRequest(vm=subject, port=argument))
            case "unforward":
                api.ports.RemoveForward(api.RemoveForwardRequest(vm=subject, port=argument))
            case "rm" | "rm --force":
                vms.Remove(api.RemoveRequest(reference=subject, force=verb != "rm"))

    def call(self, verb, subject, argument=None):
        call = Call(verb, subject, argument, began=next(self.clock))
        try:
            call.answer = self.send(verb, subject, argument)
        except grpc.RpcError as error:
            call.code, call.details = error.code().name, error.details()
        call.ended = next(self.clock)
        self.history.append(call)
        return call.code == "OK"

    def race(self, *scripts):
        with concurrent.futures.ThreadPoolExecutor(len(scripts)) as threads:
            list(threads.map(lambda script: [self.call(*step) for step in script], scripts))

    def draw(self, rng):
        vm, snapshot = rng.choices(VMS, (4, 1))[0], rng.choice(SNAPSHOTS)
        word = next(self.words)
        return rng.choice([
            *[("exec", vm, word)] * 4, *[("snapshot", vm, snapshot), ("resume", vm)] * 2,
            ("fork", "vm/main", "vm/twin"), ("fork", snapshot, "vm/twin"), ("suspend", vm),
            ("rollback", vm, snapshot), ("undo", vm), ("allow", vm, f"{word}.example.com"),
            ("forward", vm, rng.choice((80, 81))), ("unforward", vm, 80), ("rm", snapshot),
            ("rm", "vm/twin"), ("rm --force", "vm/twin")])

    def check_final_state(self):
        """Puts the state of every VM and snapshot in the history."""
        for vm in VMS:
            self.call("inspect", vm)
            self.call("resume", vm)
            self.call("exec", vm, next(self.words))
        for snapshot in SNAPSHOTS:
            self.call("rm --force", "vm/twin")
            self.call("fork", snapshot, "vm/twin")
            self.call("exec", "vm/twin", next(self.words))

    def assert_serial(self):
        calls = "\n".join(map(str, sorted(self.history, key=lambda call: call.began)))
        assert find_order(self.history, {"vm/main": Machine()}), calls


@pytest.fixture
def clients(vm, api):
    return Clients(api)


def test_a_seeded_mix_of_operations_has_a_serial_order(clients):
    rng = random.Random(SEED)

    for _ in range(ROUNDS):
        clients.race(*[[clients.draw(rng) for _ in range(CALLS_PER_CLIENT)]
                       for _ in range(CLIENTS)])
    clients.check_final_state()

    clients.assert_serial()
    assert {call.verb for call in clients.history if call.code == "OK"} >= {
        "exec", "snapshot", "fork", "suspend", "resume", "rollback", "allow", "forward"}


def test_removals_and_clashes_of_names_have_a_serial_order(clients):
    one, two = SNAPSHOTS
    clients.call("exec", "vm/main", "first")
    clients.race(*[[("snapshot", "vm/main", one)]] * 3, [("snapshot", "vm/main", two)])
    clients.call("exec", "vm/main", "second")

    clients.race([("fork", one, "vm/twin")], [("fork", two, "vm/twin")],
                 [("rollback", "vm/main", one)], [("rm", one), ("exec", "vm/main", "third")])
    clients.race([("undo", "vm/main")], [("rollback", "vm/twin", two)], [("rm", two)],
                 [("snapshot", "vm/twin", one)], *[[("rm --force", "vm/twin")]] * 2)
    clients.check_final_state()

    clients.assert_serial()


@pytest.mark.parametrize("calls", [
    [Call("exec", "vm", "a", 0, 1, answer=()), Call("exec", "vm", "b", 2, 3, answer=())],
    [Call("fork", "vm", "x", 0, 2, answer=frozenset()),
     Call("fork", "vm", "x", 1, 3, answer=frozenset())],
    [Call("fork", "vm", "x", 0, 3, "ALREADY_EXISTS"), Call("fork", "no", "x", 1, 2, "NOT_FOUND")],
    [Call("rm --force", "vm", None, 0, 1), Call("forward", "vm", 80, 2, 3)],
    [Call("exec", "vm", "a", 0, 1, "UNAVAILABLE")],
    [Call("suspend", "vm", None, 0, 1, "CANCELLED")],
    [Call("suspend", "vm", None, 0, 2, answer=Machine(running=False).outline()),
     Call("exec", "vm", "a", 1, 3, "FAILED_PRECONDITION")],
], ids=["lost write", "shared name", "name held by a failure", "stale", "cut off", "cancelled",
        "not woken"])
def test_the_checker_refuses_what_no_order_gives(calls):
    assert find_order(calls, {"vm": Machine()}) is None

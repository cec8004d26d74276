"""Operations and kills in a random order. The seed settles the choices, but not the timing."""
import collections
import time

from . import model
from .processes import DISK_SERVER, ENGINE, QEMU
from .tester import EVERYTHING, ORIGIN, POWER

MAX_VMS = 4
MAX_SNAPSHOTS = 6
VICTIMS = [(ENGINE,), POWER, (QEMU,), (DISK_SERVER,), (ENGINE,), EVERYTHING, POWER,
           (ENGINE, DISK_SERVER)]


class RandomWalk:
    def __init__(self, tester):
        self.tester = tester
        self.random = tester.random
        self.verbs = collections.Counter()
        self.kills = collections.Counter()
        self.duration_s = {}  # of each verb, when it last ran undisturbed
        self.points = collections.defaultdict(set)  # that each verb has passed

    def choices(self):
        """Yields operations that are possible now, each with its weight."""
        world, pick, number = self.tester.world, self.random.choice, self.tester.number()
        source = pick(list(world.snapshots))
        room = MAX_VMS - len(world.vms)
        if room > 0:
            yield 5 * room, model.create(world, source, f"vm{number}")
        if source != ORIGIN:
            yield len(world.snapshots), model.remove(world, source)
        yield 1, model.toggle_secret(world, pick(("ONE", "TWO")))
        yield 3, model.invisible(world, "gc")
        yield 0.3, model.invisible(world, "gc", "--cache")
        yield 0.7, model.invisible(world, "compact")
        if world.vms:
            yield from self.choices_for(pick(list(world.vms)), source, room, number)

    def choices_for(self, name, source, room, number):
        world, pick = self.tester.world, self.random.choice
        vm = world.vms[name]
        flags = pick(([], [], ["--discard"]))
        yield 2 * len(world.vms), model.remove(world, name)
        yield 2, model.toggle_forward(world, name, pick((80, 443)))
        yield 2, model.toggle_rule(world, name, pick(("example.com", "example.org")))
        if vm.state in ("stopped", "failed"):
            yield 40, self.tester.roll_back_to_latest(name, *flags)
            return
        if len(world.snapshots) < MAX_SNAPSHOTS:
            yield 14, model.snapshot(world, name, f"snapshot{number}")
        if room > 0:
            yield 8, model.fork(world, name, f"vm{number}", pick((1, min(room, 2))))
        if vm.state == "suspended":
            yield 40, model.resume(world, name)
            return
        yield 30, model.write(world, name, number)
        yield 7, model.suspend(world, name)
        yield 7, model.rollback(world, name, source, world.snapshots[source].ring, *flags)
        yield 3, model.checkpoint(world, name)
        yield 1, model.keep_last(world, name, pick((2, 5)))
        yield 1, model.stop(world, name, "--force")
        if vm.undo:
            yield 10, model.undo(world, name)

    def choose(self):
        weights, operations = zip(*self.choices())
        [operation] = self.random.choices(operations, weights)
        self.verbs[operation.arguments[0]] += 1
        return operation

    def step(self):
        operation = self.choose()
        self.tester.faults.take_reached()
        began_s = time.monotonic()
        client = self.tester.begin(operation)
        client.wait()
        self.duration_s[operation.arguments[0]] = time.monotonic() - began_s
        self.points[operation.arguments[0]].update(self.tester.faults.take_reached())
        self.tester.finish(operation, client, may_fail=False, thorough=False)

    def step_with_kill(self, victims):
        """At a point that the verb has passed before, or else at a moment within its usual time."""
        operation = self.choose()
        verb = operation.arguments[0]
        at_point, share = self.random.random() < 0.5, self.random.random()
        points = sorted(self.points[verb])
        self.kills[victims] += 1
        if not (at_point and points):
            self.tester.kill_after(operation, share * self.duration_s.get(verb, 0.1), victims)
        elif not self.tester.kill_at(operation, points[int(share * len(points))], victims):
            self.tester.kill_after(model.invisible(self.tester.world, "gc"), share / 10, victims)

    def run(self, operations, kills, victims=VICTIMS):
        """Each kill takes the next of `victims`."""
        with_kill = self.random.sample(range(operations), kills)
        for index in range(operations):
            if index in with_kill:
                self.step_with_kill(victims[self.kills.total() % len(victims)])
            else:
                self.step()

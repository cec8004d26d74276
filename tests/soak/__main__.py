"""Many operations and kills on one home, against a model. See docs/internals/testing.md."""
import argparse
import os
import pathlib
import random
import sys
import time

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "vm"))

from crashes import model, scenarios  # noqa: E402
from crashes.processes import DISK_SERVER, ENGINE, QEMU  # noqa: E402
from crashes.tester import POWER, CrashTester  # noqa: E402
from crashes.walk import VICTIMS, RandomWalk  # noqa: E402
from harness import disposable_home, process_status  # noqa: E402

ROUNDS = 10
# In the last rounds one engine lives on, so that what it leaks adds up.
STEADY_ROUNDS = 4
# What malloc holds at the tops of its arenas varies by several MiB from one rest to the next.
MAX_GROWTH_KIB = 16 * 1024
SETTLING_S = 30


def engine_footprint(tester):
    """Its private memory in KiB, and its descriptors."""
    [pid] = tester.processes.find(ENGINE)
    return int(process_status(pid)["RssAnon"].split()[0]), len(os.listdir(f"/proc/{pid}/fd"))


def resting_footprint(tester):
    """Once its caches have lapsed, and its pool is full."""
    time.sleep(SETTLING_S)
    return engine_footprint(tester)


def boot_after_power_cut(tester):
    scenarios.prepare(tester)
    tester.crash(POWER, spare_cache=False)
    tester.reconcile([tester.world])
    tester.tine.run("resume", "--cold", scenarios.MAIN)
    tester.restart_workload(scenarios.MAIN)
    tester.do(model.stop, scenarios.MAIN)
    tester.do(model.remove, scenarios.MAIN)


def share(total, index):
    return total * (index + 1) // ROUNDS - total * index // ROUNDS


def soak(tester, operations, kills):
    walk = RandomWalk(tester)
    footprints = []
    for index in range(ROUNDS):
        is_steady = index >= ROUNDS - STEADY_ROUNDS
        walk.run(share(operations, index), share(kills, index),
                 [(QEMU,), (DISK_SERVER,)] if is_steady else VICTIMS)
        tester.verify_all()
        tester.tine.run("fsck")
        line = f"{walk.verbs.total()} operations, {walk.kills.total()} kills"
        if is_steady:
            footprints.append(resting_footprint(tester))
            line += "; the engine has {} KiB and {} descriptors".format(*footprints[-1])
        print(line, flush=True)

    print(", ".join(f"{count} {verb}" for verb, count in walk.verbs.most_common()))
    for victims, count in walk.kills.most_common():
        print(f"{count} of {' + '.join(victims)}")
    (first_kib, first_descriptors), (last_kib, last_descriptors) = footprints[0], footprints[-1]
    assert last_kib - first_kib <= MAX_GROWTH_KIB, "the engine's memory grows"
    assert last_descriptors <= first_descriptors, "the engine leaks descriptors"
    boot_after_power_cut(tester)


def interrupt_everywhere(tester, victims):
    for scenario in scenarios.ALL:
        points = scenarios.interrupt_at(
            tester, scenario, scenarios.find_points(tester, scenario),
            lambda operation, point: tester.kill_at(operation, point, victims))
        print(f"{scenario.__name__}: {len(points)} points", flush=True)
    tester.verify_all()
    tester.tine.run("fsck")


def main():
    victims = {"process": None, "qemu": (QEMU,), "power": POWER}
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--operations", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    parser.add_argument("--from-home", type=pathlib.Path, metavar="HOME",
                        help="copy the images of this stopped home, rather than build base")
    parser.add_argument("--every-point", choices=victims,
                        help="instead, kill this at each fault point of each operation")
    options = parser.parse_args()
    if not 0 <= options.kills <= options.operations:
        parser.error("--kills must be from 0 to the number of operations")

    print(f"seed {options.seed}", flush=True)
    with disposable_home(options.from_home) as tine:
        tine.run("create")
        tine.clear()
        tine.run("engine", "stop")
        choices = random.Random(options.seed)
        if options.every_point:
            tester = CrashTester(tine, choices)
            interrupt_everywhere(tester, victims[options.every_point])
        else:
            tester = CrashTester(tine, choices, pool_size=1, gc_delay="200ms")
            soak(tester, options.operations, options.kills)
        tine.run("engine", "stop")
        while tester.processes.find(ENGINE):
            time.sleep(0.05)
        assert tester.processes.find(DISK_SERVER, QEMU) == [] and tine.vm_files() == []
    print("nothing was lost, and nothing is left over")


main()

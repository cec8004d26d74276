"""Many operations and kills on one home, against a model. docs/internals/testing.md has the method."""
import argparse
import os
import pathlib
import random
import sys
import time

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "vm"))

from crashes import model, tour  # noqa: E402
from crashes.processes import DISK_SERVER, ENGINE, QEMU  # noqa: E402
from crashes.rig import POWER, Rig  # noqa: E402
from crashes.walk import VICTIMS, Walk  # noqa: E402
from harness import disposable_home, process_status  # noqa: E402

ROUNDS = 10
# In the last rounds one engine lives on, so that what it leaks adds up.
STEADY_ROUNDS = 4
# What malloc holds at the tops of its arenas varies by several MiB from one rest to the next.
MAX_GROWTH_KIB = 16 * 1024
SETTLING_S = 30


def engine_footprint(rig):
    """Its private memory in KiB, and its descriptors."""
    [pid] = rig.processes.find(ENGINE)
    return int(process_status(pid)["RssAnon"].split()[0]), len(os.listdir(f"/proc/{pid}/fd"))


def resting_footprint(rig):
    """Once its caches have lapsed, and its pool is full."""
    time.sleep(SETTLING_S)
    return engine_footprint(rig)


def boot_after_power_cut(rig):
    tour.prepare(rig)
    rig.strike(POWER, spare_cache=False)
    rig.reconcile([rig.world])
    rig.tine.run("resume", "--cold", tour.MAIN)
    rig.restart_witness(tour.MAIN)
    rig.do(model.stop, tour.MAIN)
    rig.do(model.remove, tour.MAIN)


def share(total, index):
    return total * (index + 1) // ROUNDS - total * index // ROUNDS


def soak(rig, operations, kills):
    walk = Walk(rig)
    footprints = []
    for index in range(ROUNDS):
        is_steady = index >= ROUNDS - STEADY_ROUNDS
        walk.run(share(operations, index), share(kills, index),
                 [(QEMU,), (DISK_SERVER,)] if is_steady else VICTIMS)
        rig.verify_all()
        rig.tine.run("fsck")
        line = f"{walk.verbs.total()} operations, {walk.kills.total()} kills"
        if is_steady:
            footprints.append(resting_footprint(rig))
            line += "; the engine has {} KiB and {} descriptors".format(*footprints[-1])
        print(line, flush=True)

    print(", ".join(f"{count} {verb}" for verb, count in walk.verbs.most_common()))
    for victims, count in walk.kills.most_common():
        print(f"{count} of {' + '.join(victims)}")
    (first_kib, first_descriptors), (last_kib, last_descriptors) = footprints[0], footprints[-1]
    assert last_kib - first_kib <= MAX_GROWTH_KIB, "the engine's memory grows"
    assert last_descriptors <= first_descriptors, "the engine leaks descriptors"
    boot_after_power_cut(rig)


def interrupt_everywhere(rig, victims):
    for stop in tour.STOPS:
        points = tour.visit(rig, stop, tour.find_points(rig, stop),
                            lambda operation, point: rig.kill_at(operation, point, victims))
        print(f"{stop.__name__}: {len(points)} points", flush=True)
    rig.verify_all()
    rig.tine.run("fsck")


def main():
    tours = {"process": None, "qemu": (QEMU,), "power": POWER}
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--operations", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    parser.add_argument("--from-home", type=pathlib.Path, metavar="HOME",
                        help="copy the images of this stopped home, rather than build base")
    parser.add_argument("--every-point", choices=tours,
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
            rig = Rig(tine, choices)
            interrupt_everywhere(rig, tours[options.every_point])
        else:
            rig = Rig(tine, choices, pool_size=1, gc_delay="200ms")
            soak(rig, options.operations, options.kills)
        tine.run("engine", "stop")
        while rig.processes.find(ENGINE):
            time.sleep(0.05)
        assert rig.processes.find(DISK_SERVER, QEMU) == [] and tine.vm_files() == []
    print("nothing was lost, and nothing is left over")


main()

"""Whatever dies, and whenever, an operation has happened or has not, and nothing else is lost.

After each kill the rig compares every VM's memory, disk, processes and forwards with its model, and
looks for leftovers. So most tests here assert through it."""
import random
import re
import socket
import threading

import pytest

from crashes import model, tour
from crashes.power import by_chance, nothing, references_only
from crashes.processes import DISK_SERVER, ENGINE, QEMU
from crashes.rig import ORIGIN, POWER, Rig
from crashes.tour import MAIN
from crashes.walk import Walk
from faults import declared_points
from harness import CHECKOUT, Vm, disposable_home, process_exists, wait_for

SEED = 7


@pytest.fixture(scope="module")
def shared_rig(seed):
    with disposable_home(seed) as tine:
        yield Rig(tine, random.Random())


@pytest.fixture
def rig(shared_rig):
    shared_rig.random.seed(SEED)
    return shared_rig


@pytest.fixture(scope="module")
def routes(shared_rig):
    """The points that each stop of the tour passes."""
    return {stop: tour.find_points(shared_rig, stop) for stop in tour.STOPS}


def points_named_in_tests():
    paths = [*CHECKOUT.glob("tests/**/test_*.py"), *CHECKOUT.glob("tests/**/test-*.c")]
    return {name for path in paths for name in re.findall(r'"([\w.-]+)"', path.read_text())}


def test_a_kill_at_any_fault_point_loses_nothing(rig, routes):
    """A point that the tour does not pass needs a test of its own, which names it."""
    killed = set()
    for stop, points in routes.items():
        due = [point for point in points if point not in killed - tour.COMMITS]
        killed |= tour.visit(rig, stop, due, rig.kill_at)

    assert declared_points().keys() - killed - points_named_in_tests() == set()


def test_a_step_that_fails_loses_nothing(rig, routes):
    untried = {point for point, can_fail in declared_points().items() if can_fail}
    for stop, points in routes.items():
        untried -= tour.visit(rig, stop, [p for p in points if p in untried], rig.fail_at)

    assert untried - points_named_in_tests() == set()


@pytest.mark.parametrize("stop, point, arrived", [
    (tour.write, "overlay.marked", references_only),  # a mark vouches for pages
    (tour.snapshot, "file.renamed", references_only),  # a disk's base takes the old one's place
    (tour.suspend, "disk.half-deleted", references_only),  # a disk goes once the store has the VM
    (tour.resume, "job.committed", nothing),  # a record names a disk
    (tour.fork, "start.committed", nothing),
])
def test_data_is_durable_before_its_reference(rig, stop, point, arrived):
    assert rig.kill_at(stop(rig), point, POWER, arrived)


@pytest.mark.parametrize("stop", [tour.write, tour.snapshot, tour.suspend, tour.set_secret])
def test_what_was_acknowledged_survives_a_power_cut(rig, stop):
    rig.perform(stop(rig))

    rig.strike(POWER, arrived=nothing)

    rig.reconcile([rig.world])


@pytest.mark.parametrize("stop, point", [(tour.remove_secret, "secret.removed"),
                                         (tour.snapshot, "file.renamed")])
def test_what_a_restarted_engine_shows_survives_a_power_cut(rig, stop, point):
    assert rig.kill_at(stop(rig), point)

    rig.strike(POWER, arrived=nothing)

    rig.reconcile([rig.world])


def test_memory_images_from_before_a_power_cut_are_not_trusted(rig):
    tour.prepare(rig, "suspended")
    rig.tine.run("gc", "--cache")
    rig.do(model.resume, MAIN)
    [image] = rig.tine.home.glob("cache/*.ram")

    rig.strike(POWER, arrived=by_chance(0.9, SEED), spare_cache=False)

    rig.do(model.create, ORIGIN, "after")
    assert not image.exists()


def test_a_kill_while_a_vm_moves_to_a_fresh_image_loses_nothing(rig):
    tour.prepare(rig)
    rig.tine.run("gc", "--cache")
    vm = Vm(rig.tine, MAIN)
    checksum = vm.output("yes | head -c 50M > /dev/shm/data; cksum /dev/shm/data")

    for point in ("memory-image.written", "move.paused", "move.mapped"):
        with rig.faults.armed(point, "wait"):
            rig.do(model.checkpoint, MAIN)
            rig.faults.await_fired(point)
            rig.strike((ENGINE,))
        rig.reconcile([rig.world])

    assert vm.output("cksum /dev/shm/data") == checksum
    rig.do(model.remove, MAIN)


def test_a_vm_that_starts_between_two_disk_servers_waits_for_the_second(rig):
    operation = tour.resume(rig)

    with rig.faults.armed("disk-server.start", "fail always"):
        rig.strike((DISK_SERVER,))
        rig.faults.await_fired("disk-server.start")
        client = rig.begin(operation)
        # QEMU makes its monitor's socket just before it opens its disk.
        wait_for(lambda: client.poll() or list(rig.tine.home.glob("run/tine-*/monitor.sock")))

    assert rig.finish(operation, client, may_fail=False)


def test_a_stop_during_which_qemu_dies_is_a_failure(rig):
    operation = model.stop(tour.prepare(rig), MAIN)

    assert rig.kill_at(operation, "stop.power-off", (QEMU,))

    assert rig.vms[MAIN]["state"] == "failed"
    assert "failed before it had shut down: QEMU died" in rig.history[-1]


def end_guest_with_no_engine(rig, command):
    """Returns once QEMU has stopped the guest."""
    tour.prepare(rig)
    rig.strike((ENGINE,))
    [folder] = rig.tine.home.resolve().glob("run/tine-*/")
    with socket.socket(socket.AF_UNIX) as console, socket.socket(socket.AF_UNIX) as monitor:
        monitor.connect(str(folder.resolve() / "monitor.sock"))
        monitor.sendall(b'{"execute": "qmp_capabilities"}')
        events = monitor.makefile()
        assert any('"return"' in line for line in events)
        console.connect(str(folder.resolve() / "console.sock"))
        console.sendall(f"\n{command}\n".encode())
        threading.Thread(target=console.makefile("rb").read, daemon=True).start()
        assert any('"STOP"' in line for line in events)


def test_a_guest_that_reboots_with_no_engine_boots_again(rig):
    tour.prepare(rig)
    Vm(rig.tine, MAIN).remove_init()
    end_guest_with_no_engine(rig, "reboot -f")

    rig.restart_witness(MAIN)

    assert '"rebooted"' in rig.tine.run("audit", MAIN, "--json").stdout
    rig.do(model.remove, MAIN)


def test_a_guest_that_panics_with_no_engine_has_failed(rig):
    end_guest_with_no_engine(rig, "echo c > /proc/sysrq-trigger")

    rig.reconcile([rig.world.changed(MAIN, state="failed")])

    assert "panicked" in rig.vms[MAIN]["failure"]


def test_a_probe_of_qemu_does_not_outlive_its_engine_for_long(rig):
    tour.restart_upgraded(rig)
    guests = set(rig.processes.find(QEMU))
    client = rig.tine.spawn("fork", ORIGIN)
    while not list(rig.tine.home.glob("run/libvirt/lib/qemu/qmp-*/qmp.monitor")):
        assert client.poll() is None
    rig.strike((ENGINE,))
    client.communicate()
    probes = set(rig.processes.find(QEMU)) - guests
    assert probes

    rig.reconcile([rig.world])

    assert not any(map(process_exists, probes))


def test_an_end_that_was_not_recorded_at_once_is_recorded_later(rig):
    tour.prepare(rig)

    with rig.faults.armed("job.commit", "fail"):
        rig.strike((QEMU,))
        rig.faults.await_fired("job.commit")

    rig.reconcile([rig.world.changed(MAIN, state="failed")])


def test_random_kills_lose_nothing(rig):
    Walk(rig).run(operations=40, kills=8)

    rig.verify_all()
    rig.tine.run("fsck")

"""Whatever dies, and whenever, an operation has happened or has not, and nothing else is lost.

After each kill the tester compares every VM's memory, disk, processes and forwards with its model,
and looks for leftovers. So most tests here assert through it."""
import random
import socket
import threading

import pytest

from crashes import model, scenarios
from crashes.power import by_chance, nothing, references_only
from crashes.processes import DISK_SERVER, ENGINE, QEMU
from crashes.tester import ORIGIN, POWER, CrashTester
from crashes.scenarios import MAIN
from crashes.walk import RandomWalk
from faults import declared_points
from harness import Vm, disposable_home, process_exists, wait_for

SEED = 7

pytestmark = pytest.mark.suite("crashes")


@pytest.fixture(scope="module")
def shared_tester(seed):
    with disposable_home(seed) as tine:
        yield CrashTester(tine, random.Random())


@pytest.fixture
def tester(shared_tester):
    shared_tester.random.seed(SEED)
    return shared_tester


@pytest.fixture(scope="module")
def points_passed(shared_tester):
    """The points that each scenario passes."""
    return {scenario: scenarios.find_points(shared_tester, scenario) for scenario in scenarios.ALL}


def test_a_kill_at_any_fault_point_loses_nothing(tester, points_passed):
    """A point that no scenario passes needs a test of its own, or faults.py reports it."""
    killed = set()
    for scenario, points in points_passed.items():
        due = [point for point in points if point not in killed - scenarios.COMMITS]
        killed |= scenarios.interrupt_at(tester, scenario, due, tester.kill_at)

    assert scenarios.COMMITS < killed <= declared_points().keys()


def test_a_step_that_fails_loses_nothing(tester, points_passed):
    untried = {point for point, can_fail in declared_points().items() if can_fail}
    for scenario, points in points_passed.items():
        due = [point for point in points if point in untried]
        untried -= scenarios.interrupt_at(tester, scenario, due, tester.fail_at)

    assert "job.commit" not in untried


@pytest.mark.parametrize("scenario, point, arrived", [
    (scenarios.write, "overlay.marked", references_only),  # a mark vouches for pages
    (scenarios.snapshot, "file.renamed", references_only),  # a disk's base replaces the old one
    (scenarios.suspend, "disk.half-deleted", references_only),  # a disk goes after its commit
    (scenarios.resume, "job.committed", nothing),  # a record names a disk
    (scenarios.fork, "start.committed", nothing),
])
def test_data_is_durable_before_its_reference(tester, scenario, point, arrived):
    assert tester.kill_at(scenario(tester), point, POWER, arrived)


@pytest.mark.parametrize("scenario", [scenarios.write, scenarios.snapshot, scenarios.suspend,
                                      scenarios.set_secret])
def test_what_was_acknowledged_survives_a_power_cut(tester, scenario):
    tester.perform(scenario(tester))

    tester.crash(POWER, arrived=nothing)

    tester.reconcile([tester.world])


@pytest.mark.parametrize("scenario, point", [(scenarios.remove_secret, "secret.removed"),
                                             (scenarios.snapshot, "file.renamed")])
def test_what_a_restarted_engine_shows_survives_a_power_cut(tester, scenario, point):
    assert tester.kill_at(scenario(tester), point)

    tester.crash(POWER, arrived=nothing)

    tester.reconcile([tester.world])


def test_memory_images_from_before_a_power_cut_are_not_trusted(tester):
    scenarios.prepare(tester, "suspended")
    tester.tine.run("gc", "--cache")
    tester.do(model.resume, MAIN)
    [image] = tester.tine.home.glob("cache/*.ram")

    tester.crash(POWER, arrived=by_chance(0.9, SEED), spare_cache=False)

    tester.do(model.create, ORIGIN, "after")
    assert not image.exists()


def test_a_kill_while_a_vm_moves_to_a_fresh_image_loses_nothing(tester):
    scenarios.prepare(tester)
    tester.tine.run("gc", "--cache")
    vm = Vm(tester.tine, MAIN)
    checksum = vm.output("yes | head -c 50M > /dev/shm/data; cksum /dev/shm/data")

    for point in ("memory-image.written", "move.paused", "move.mapped"):
        with tester.faults.armed(point, "wait"):
            tester.do(model.checkpoint, MAIN)
            tester.faults.await_fired(point)
            tester.crash((ENGINE,))
        tester.reconcile([tester.world])

    assert vm.output("cksum /dev/shm/data") == checksum
    tester.do(model.remove, MAIN)


@pytest.mark.parametrize("point", ["move.begin", "memory-image.written", "move.paused"])
def test_a_move_to_a_fresh_image_that_fails_loses_nothing(tester, point):
    scenarios.prepare(tester)
    tester.tine.run("gc", "--cache")
    vm = Vm(tester.tine, MAIN)
    checksum = vm.output("yes | head -c 50M > /dev/shm/data; cksum /dev/shm/data")

    with tester.faults.armed(point, "fail"):
        tester.do(model.checkpoint, MAIN)
        tester.faults.await_fired(point)

    tester.reconcile([tester.world])
    assert vm.output("cksum /dev/shm/data") == checksum
    tester.do(model.remove, MAIN)


def test_a_vm_that_starts_between_two_disk_servers_waits_for_the_second(tester):
    operation = scenarios.resume(tester)

    with tester.faults.armed("disk-server.start", "fail always"):
        tester.crash((DISK_SERVER,))
        tester.faults.await_fired("disk-server.start")
        client = tester.begin(operation)
        # QEMU makes its monitor's socket just before it opens its disk.
        wait_for(lambda: client.poll() or list(tester.tine.home.glob("run/tine-*/monitor.sock")))

    assert tester.finish(operation, client, may_fail=False)


def test_a_stop_during_which_qemu_dies_is_a_failure(tester):
    operation = model.stop(scenarios.prepare(tester), MAIN)

    assert tester.kill_at(operation, "stop.power-off", (QEMU,))

    assert tester.vms[MAIN]["state"] == "failed"
    assert "failed before it had shut down: QEMU died" in tester.history[-1]


def end_guest_with_no_engine(tester, command):
    """Returns once QEMU has stopped the guest."""
    scenarios.prepare(tester)
    tester.crash((ENGINE,))
    [folder] = tester.tine.home.resolve().glob("run/tine-*/")
    with socket.socket(socket.AF_UNIX) as console, socket.socket(socket.AF_UNIX) as monitor:
        monitor.connect(str(folder.resolve() / "monitor.sock"))
        monitor.sendall(b'{"execute": "qmp_capabilities"}')
        events = monitor.makefile()
        assert any('"return"' in line for line in events)
        console.connect(str(folder.resolve() / "console.sock"))
        console.sendall(f"\n{command}\n".encode())
        threading.Thread(target=console.makefile("rb").read, daemon=True).start()
        assert any('"STOP"' in line for line in events)


def test_a_guest_that_reboots_with_no_engine_boots_again(tester):
    scenarios.prepare(tester)
    Vm(tester.tine, MAIN).remove_init()
    end_guest_with_no_engine(tester, "reboot -f")

    tester.restart_workload(MAIN)

    assert '"rebooted"' in tester.tine.run("audit", MAIN, "--json").stdout
    tester.do(model.remove, MAIN)


def test_a_guest_that_panics_with_no_engine_has_failed(tester):
    end_guest_with_no_engine(tester, "echo c > /proc/sysrq-trigger")

    tester.reconcile([tester.world.changed(MAIN, state="failed")])

    assert "panicked" in tester.vms[MAIN]["failure"]


def test_a_probe_of_qemu_does_not_outlive_its_engine_for_long(tester):
    scenarios.restart_upgraded(tester)
    guests = set(tester.processes.find(QEMU))
    client = tester.tine.spawn("fork", ORIGIN)
    while not list(tester.tine.home.glob("run/libvirt/lib/qemu/qmp-*/qmp.monitor")):
        assert client.poll() is None
    tester.crash((ENGINE,))
    client.communicate()
    probes = set(tester.processes.find(QEMU)) - guests
    assert probes

    tester.reconcile([tester.world])

    assert not any(map(process_exists, probes))


def test_an_end_that_was_not_recorded_at_once_is_recorded_later(tester):
    scenarios.prepare(tester)

    with tester.faults.armed("job.commit", "fail"):
        tester.crash((QEMU,))
        tester.faults.await_fired("job.commit")

    tester.reconcile([tester.world.changed(MAIN, state="failed")])


def test_random_kills_lose_nothing(tester):
    RandomWalk(tester).run(operations=40, kills=8)

    tester.verify_all()
    tester.tine.run("fsck")

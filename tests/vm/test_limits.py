"""Past a limit, or the host's memory, a request is refused before it has done anything."""
import os
import pathlib

import pytest

from harness import Tine, disposable_home

SETTINGS = """
max-vms = 4
max-running-vms = 3
max-forks = 50
memory-reserve = 1G
pool-size = 0
gc-delay = never
"""


class Host:
    """What the engine reads in /proc/meminfo, so that no test comes near the real limit."""

    def __init__(self, path):
        self.path = path
        self.offer(mib=8192)
        as_user = os.geteuid() != 0
        self.wrapper = [
            "unshare", "--mount", *["--map-current-user", "--keep-caps"] * as_user,
            "sh", "-ec", 'mount --bind "$0" /proc/meminfo; exec "$@"', path,
            *["setpriv", "--inh-caps=-all", "--ambient-caps=-all"] * as_user]

    def offer(self, mib):
        real = pathlib.Path("/proc/meminfo").read_text().splitlines(keepends=True)
        self.path.write_text("".join(
            f"MemAvailable: {mib * 1024} kB\n" if "MemAvailable" in line else line
            for line in real))


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return Host(tmp_path_factory.mktemp("host") / "meminfo")


@pytest.fixture(scope="module")
def shared_home(seed, host):
    with disposable_home(seed) as tine:
        (tine.home / "tine.conf").write_text(SETTINGS)
        Tine(tine.home, wrapper=host.wrapper, **tine.environment).run("engine", "start")
        yield tine


def test_a_mistake_in_the_settings_reaches_the_user_with_its_line(tmp_path):
    (tmp_path / "tine.conf").write_text("# mine\nmax-vms = 5\nmax-vm = 6\n")

    error = Tine(tmp_path).refuses("ls")

    assert f"{tmp_path}/tine.conf:3: there is no setting 'max-vm'" in error
    assert not (tmp_path / "store").exists()


def test_the_limits_on_vms_hold_for_requests_that_arrive_together(tine, vm):
    before = tine.inventory()
    assert "at most 50 forks; raise max-forks in tine.conf" in tine.refuses("fork", vm, "-n", 51)
    assert "raise max-running-vms in tine.conf" in tine.refuses("fork", vm, "-n", 3)
    assert tine.inventory() == before

    rivals = [tine.spawn("fork", vm, "-n", 2, "--prefix", name) for name in "abc"]
    answers = [rival.communicate() for rival in rivals]
    assert sorted(b"would pass the limit" in error for _, error in answers) == [False, True, True]
    assert len(tine.qemu_pids()) == 3

    saved = tine.snapshot(vm)
    tine.run("suspend", vm)
    last = tine.create()
    before = tine.inventory()
    assert "raise max-running-vms" in tine.refuses("resume", vm)
    assert "raise max-running-vms" in tine.refuses("exec", vm, "true", status=125)
    assert "raise max-running-vms" in tine.refuses("rollback", vm, saved)
    assert "limit of 4 VMs, as there are 4; remove some, or raise max-vms" in tine.refuses("create")
    assert tine.inventory() == before

    tine.run("rollback", last, saved)
    tine.run("rm", "--force", last)
    tine.run("resume", vm)


def test_what_memory_cannot_hold_is_refused(tine, vm, host):
    assert int(pathlib.Path(f"/proc/{vm.inspect()['pid']}/oom_score_adj").read_text()) == min(
        int(pathlib.Path(f"/proc/{tine.engine_pid()}/oom_score_adj").read_text()) + 500, 1000)
    before = tine.inventory()
    host.offer(mib=1024 + 100)
    assert "2 VMs need about 128 MiB of memory to start, and this host can spare 100 MiB, " \
        "enough for 1" in tine.refuses("fork", vm, "-n", 2)
    assert "memory-reserve" in tine.refuses("create", "--cold")
    assert tine.inventory() == before

    tine.run("suspend", vm)
    host.offer(mib=1024)
    assert "can spare 0 B" in tine.refuses("resume", vm)
    assert "can spare 0 B" in tine.run("doctor", status=None).stdout
    assert vm.state() == "suspended"

    # A guest's size is not what it costs.
    host.offer(mib=1024 + 512)
    tine.run("resume", vm)
    assert vm.inspect()["machine"]["memory_bytes"] > 512 << 20
    host.offer(mib=8192)

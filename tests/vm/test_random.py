"""A guest that goes on from a snapshot has random numbers of its own, and a clock that keeps time.
test_browser.py has Chromium's, and test_dockerfile.py those of an image's programs."""
import contextlib
import re
import shutil
import socket
import ssl
import time

import pytest

from harness import BUILD, WAIT_TIMEOUT_S, Tine, Vm, wait_for

# Maps three pages that begin with a 1, and tells their first numbers at each word from /run/ask.
# The first is as BoringSSL's, the second has more in it, and the third is not wiped by fork().
PAGES = r"""
for ([18, pack 'L', 1], [18, pack 'LL', 1, 7], [0, pack 'L', 1]) {
    ($advice, $content) = @$_;
    $page = 4096 + syscall 9, 0, 3 * 4096, 0, 0x22, -1, 0;
    syscall 10, $page, 4096, 3;
    syscall 28, $page, 4096, $advice;
    pipe FROM, TO;
    syswrite TO, $content;
    syscall 0, fileno FROM, $page, length $content;
    push @pages, $page;
}
while (open ASK, '/run/ask') {
    $again = <ASK> =~ /again/;
    $answer = join ' ', map { unpack 'L', unpack 'P4', pack 'Q', $_ } @pages;
    syswrite TO, pack 'L', 1 and syscall 0, fileno FROM, $pages[0], 4 if $again;
    open ANSWER, '>/run/answer'; print ANSWER $answer; close ANSWER;
}"""
KEPT, CLEARED = "1 1 1", "0 1 1"


def start_pages(vm):
    vm.exec("mkfifo /run/ask /run/answer")
    vm.tine.run("exec", vm, "-d", "-u", "root", "--", "perl", "-e", PAGES)
    assert read_pages(vm) == KEPT


def read_pages(vm):
    """Sets the first page again, as a draw would."""
    return vm.output("echo again > /run/ask; cat /run/answer")


def test_every_start_but_an_exact_one_tells_boringssl_to_reseed(tine, vm):
    start_pages(vm)
    saved = tine.snapshot(vm)

    [fork] = tine.fork(vm)
    assert read_pages(fork) == CLEARED
    assert read_pages(tine.fork(fork)[0]) == CLEARED  # from the agent's list, this time
    assert read_pages(tine.fork(vm, "--exact")[0]) == KEPT
    assert read_pages(tine.create(saved)) == CLEARED
    assert read_pages(vm) == KEPT

    tine.run("suspend", vm)
    assert read_pages(vm) == CLEARED
    tine.run("rollback", vm, saved)
    assert read_pages(vm) == CLEARED


@pytest.mark.suite("slow")
def test_an_agent_of_an_earlier_release_is_replaced(own_home, tmp_path):
    for program in BUILD.glob("tine*"):
        if program.is_file():
            shutil.copy(program, tmp_path)
    shutil.copy(BUILD / "tests/vm/earlier/tine-agent", tmp_path)
    running = own_home.create("--name", "running")
    running.remove_init()
    own_home.run("stop", "--force", running)
    own_home.run("engine", "stop")
    running.tine = earlier = Tine(own_home.home, tmp_path / "tine")
    earlier.run("resume", running)
    start_pages(running)
    earlier.snapshot(running, "--name", "saved")
    assert not has_present_agent(running)
    earlier.run("engine", "stop")

    adopted, [fork] = Vm(own_home, "running"), own_home.fork("saved")

    assert has_present_agent(adopted) and has_present_agent(fork)
    assert (read_pages(adopted), read_pages(fork)) == (KEPT, CLEARED)
    recorded = own_home.run("record", "saved", "--name", "run", "--", "sh", "-c",
                            "echo > /run/ask; cat /run/answer")
    assert recorded.stdout == own_home.run("replay", "run").stdout == CLEARED


def has_present_agent(vm):
    agent = vm.exec("cat /dev/.tine/tine-agent", text=False).stdout
    return agent == (BUILD / "tine-agent").read_bytes()


def server_random(vm):
    """Of the ServerHello that the guest's port 4433 answers with."""
    hello = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, server_hostname="vm")
    with contextlib.suppress(ssl.SSLWantReadError):
        client.do_handshake()
    host, port = vm.tine.run("forward", vm, 4433).stdout.split(":")
    with socket.create_connection((host, int(port)), WAIT_TIMEOUT_S) as server:
        server.sendall(hello.read())
        answer = server.makefile("rb").read(43)
    assert (answer[0], answer[5], len(answer)) == (22, 2, 43)
    return answer[11:]


def test_a_running_user_of_openssl_makes_other_keys_in_each_fork(tine, vm):
    vm.exec("openssl req -x509 -newkey ed25519 -nodes -subj /CN=vm -keyout pem -out pem")
    vm.detach("exec openssl s_server -cert pem -www")
    wait_for(lambda: vm.succeeds("ss -ltn | grep :4433"))
    server_random(vm)

    forks = tine.fork(vm, count=2)

    assert len({server_random(each) for each in (vm, *forks)}) == 3


CLOCK_SOURCE = "cat /sys/devices/system/clocksource/clocksource0/current_clocksource"


def uptime_between(vm):
    """The guest's uptime, between the host's times before and after it was read."""
    before = time.monotonic()
    uptime = float(vm.output("read -r up _ < /proc/uptime; echo $up"))
    return before, uptime, time.monotonic()


def test_an_emulated_guest_is_told_its_clocks_rate_and_leaves_a_wrong_one(tine):
    vm = tine.create("--accel", "tcg")
    first = uptime_between(vm)
    [told_khz] = re.findall(r"tsc_early_khz=(\d+)", vm.output("cat /proc/cmdline"))
    assert f"{int(told_khz) / 1000:.3f} MHz" in vm.output("dmesg | grep 'tsc: Detected'")
    assert vm.output(CLOCK_SOURCE) == "tsc"

    # As the agent would find it in a snapshot from a host with another rate.
    vm.exec("echo 'cpu MHz : 123.456' > /run/cpuinfo; mount --bind /run/cpuinfo /proc/cpuinfo")
    vm.exec("pkill -KILL -x tine-agent", status=None)
    wait_for(lambda: vm.succeeds("true"))
    last = uptime_between(vm)
    tick = 0.02
    assert (last[0] - first[2]) * 0.99 - tick < last[1] - first[1] < (
        (last[2] - first[0]) * 1.01 + tick)

    assert tine.fork(vm)[0].output(CLOCK_SOURCE) == "acpi_pm"

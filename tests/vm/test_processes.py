"""Commands in a VM, and how they carry over suspend and fork."""
import fcntl
import os
import random
import re
import signal
import struct
import termios

import pytest

from harness import AWAIT_GO, MIB, wait_for


def test_exec_passes_on_streams_and_status(tine, vm):
    result = vm.exec("cat; printf '\\377\\0err' >&2; exit 7", "-i", text=False, input=b"\0in\xfe",
                     status=7)

    assert (result.stdout, result.stderr) == (b"\0in\xfe", b"\xff\0err")
    vm.exec("kill -TERM $$", status=128 + signal.SIGTERM)
    assert "no-such-program" in tine.run("exec", vm, "no-such-program", status=127).stderr


def test_exec_takes_environment_folder_and_user(vm):
    report = vm.output("echo $GREETING; pwd; id -un", "-e", "GREETING=a=b", "-w", "/tmp",
                       "-u", "nobody")

    assert report.split() == ["a=b", "/tmp", "nobody"]
    assert "stranger" in vm.exec("true", "-u", "stranger", status=125).stderr
    assert "/nowhere" in vm.exec("true", "-w", "/nowhere", status=125).stderr


def test_streams_are_exact_in_both_directions_at_once(vm):
    data = random.Random(1).randbytes(24 * MIB)

    result = vm.exec("tee /dev/stderr", "-i", text=False, input=data)

    assert result.stdout == data and result.stderr == data


@pytest.mark.suite("slow")
def test_a_slow_reader_slows_only_its_own_stream(tine, vm):
    stalled = vm.spawn("seq 3000000; touch /run/done")
    assert stalled.stdout.read(2) == b"1\n"

    assert len(vm.exec("head -c 24M /dev/zero", text=False).stdout) == 24 * MIB
    assert not vm.succeeds("test -e /run/done")

    assert stalled.stdout.read().split() == [b"%d" % n for n in range(2, 3000001)]
    assert stalled.wait() == 0


def test_exec_returns_though_a_child_holds_its_output(vm):
    script = f"({AWAIT_GO}; echo late; touch /run/lived) & echo early"

    assert vm.output(script) == "early"

    vm.exec("touch /run/go")
    wait_for(lambda: vm.succeeds("test -e /run/lived"))


TREE = "(setsid sleep 7777 &); (trap '' TERM; sleep 7777) & sleep 7777"


def sleepers(vm):
    return int(vm.output("pgrep -cfx 'sleep 7777'; true"))


def test_a_timeout_ends_the_whole_tree(vm):
    """A guest that is too slow to start the tree before the timeout gets a longer one."""
    started = "until (($(pgrep -cfx 'sleep 7777') == 3)); do :; done; echo started; wait"
    outputs = (vm.exec(f"{TREE} & {started}", "--timeout", f"{2 ** attempt}s", status=124).stdout
               for attempt in range(1, 8))

    assert "started\n" in outputs
    wait_for(lambda: sleepers(vm) == 0)


def test_a_kill_ends_the_whole_tree(tine, vm):
    process = vm.detach(TREE)
    wait_for(lambda: sleepers(vm) == 3)

    tine.run("proc", "kill", vm, process)

    tine.run("proc", "wait", vm, process, status=128 + signal.SIGKILL)
    wait_for(lambda: sleepers(vm) == 0)


def test_a_client_that_is_interrupted_ends_its_command(vm):
    client = vm.spawn(TREE)
    wait_for(lambda: sleepers(vm) == 3)

    client.terminate()

    client.communicate()
    wait_for(lambda: sleepers(vm) == 0)


def test_a_shell_has_a_terminal_that_follows_its_size(tine, vm):
    def resize(rows, columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(text):
        seen = b""
        while text not in seen:
            seen += os.read(ours, 4096)

    ours, theirs = os.openpty()
    resize(30, 100)
    shell = tine.spawn("shell", vm, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    expect(b"root@main")
    os.write(ours, b"stty size\n")
    expect(b"30 100")

    resize(50, 132)
    shell.send_signal(signal.SIGWINCH)
    os.write(ours, b"until stty size | grep -v ^30; do :; done\n")
    expect(b"50 132")

    os.write(ours, b"exit 3\n")
    assert shell.wait() == 3
    os.close(ours)


def test_output_is_kept_by_offset_and_a_gap_is_reported(tine, vm):
    small = vm.detach("printf 0123456789")
    large = vm.detach("head -c 40M /dev/zero; echo end")
    for process in (small, large):
        tine.run("proc", "wait", vm, process)

    assert tine.run("proc", "logs", vm, small, "--from", 4).stdout == "456789"
    listed = {str(process["id"]): process for process in tine.json("proc ls", vm)}[large]
    log = tine.run("proc", "logs", vm, large)
    assert listed["output_end"] == 40 * MIB + 4
    assert len(log.stdout) == listed["output_end"] - listed["output_start"] >= MIB
    assert log.stdout.endswith("\0end\n")
    assert str(listed["output_start"]) in log.stderr


@pytest.mark.suite("slow")
def test_a_long_command_is_remembered_though_many_began_after_it(tine, vm):
    build = vm.detach(f"{AWAIT_GO}; echo built; exit 3")
    chatty = {vm.detach("head -c 1M /dev/zero") for _ in range(17)}
    wait_for(lambda: chatty - {str(process["id"]) for process in tine.json("proc ls", vm)})

    vm.exec("touch /run/go")
    tine.run("proc", "wait", vm, build, status=3)
    vm.exec("sleep 1")  # in which the agent tidies up

    assert tine.run("proc", "logs", vm, build).stdout == "built\n"


WAITER = f"echo before; {AWAIT_GO}; cat /run/go; exit 5"


def test_processes_and_their_output_carry_over_fork_and_suspend(tine, vm):
    process = vm.detach(WAITER)
    [child] = tine.fork(vm)
    tine.run("suspend", child)
    tine.run("resume", child)

    for member in (vm, child):
        follower = tine.spawn("proc", "logs", member, process, "-f")
        member.exec(f"echo {member} > /run/word; mv /run/word /run/go")
        assert follower.communicate()[0].decode().split() == ["before", member.name]
        tine.run("proc", "wait", member, process, status=5)


def test_a_stream_cut_by_a_suspend_says_how_to_go_on(tine, vm):
    client = vm.spawn(WAITER)
    assert client.stdout.readline() == b"before\n"

    tine.run("suspend", vm)

    error = client.communicate()[1].decode()
    assert client.returncode == 125 and "suspended" in error
    tine.run("resume", vm)
    vm.exec("echo after > /run/word; mv /run/word /run/go")
    advice = re.search(r"tine (proc logs .*--from \d+)", error)[1]
    assert tine.run(*advice.split()).stdout == "after\n"


@pytest.mark.suite("slow")
def test_a_stream_of_the_parent_goes_on_while_it_is_forked(tine, vm, tmp_path):
    data = random.Random(2).randbytes(64 * MIB)
    (tmp_path / "in").write_bytes(data)
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        echo = vm.spawn("cat", "-i", stdin=source, stdout=sink)
    wait_for(lambda: (tmp_path / "out").stat().st_size)

    while echo.poll() is None:
        [child] = tine.fork(vm)
        assert child.output("echo alive") == "alive"
        tine.run("rm", "--force", child)

    assert echo.returncode == 0
    assert (tmp_path / "out").read_bytes() == data


@pytest.mark.suite("slow")
def test_the_agent_survives_a_workload_that_takes_all_memory(tine, vm):
    bystander = vm.detach(WAITER)

    vm.exec("perl -e 'push @all, \"x\" x 10_000_000 while 1'", status=128 + signal.SIGKILL)

    assert tine.run("proc", "logs", vm, bystander).stdout == "before\n"
    assert vm.output("cat /proc/self/oom_score_adj") == "0"


def test_the_agent_survives_a_workload_that_takes_all_processes(tine, vm):
    vm.exec("sysctl -q kernel.threads-max=400")
    bomb = vm.detach("perl -e '$| = 1; while (defined($pid = fork)) { $pid or sleep } "
                     "print qq(full\\n); sleep'")
    wait_for(lambda: "full" in tine.run("proc", "logs", vm, bomb).stdout)

    tine.run("proc", "kill", vm, bomb)

    tine.run("proc", "wait", vm, bomb, status=128 + signal.SIGKILL)
    wait_for(lambda: vm.succeeds("! pgrep perl"))


def test_a_killed_agent_is_restarted_with_its_processes(tine, vm):
    process = vm.detach(WAITER)
    agents = vm.output("pgrep tine-agent")

    vm.exec("kill -KILL $PPID", status=None)

    wait_for(lambda: vm.succeeds("true"))
    assert vm.output("pgrep tine-agent") != agents
    assert tine.run("proc", "logs", vm, process).stdout == "before\n"


def test_the_agent_returns_when_all_its_processes_are_killed(vm):
    vm.exec("kill -KILL $(pgrep tine-agent)", status=None)

    wait_for(lambda: vm.succeeds("true"))
    assert vm.output("echo back") == "back"

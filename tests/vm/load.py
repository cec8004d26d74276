"""The self-checking programs of programs/, from the host's side."""
from harness import wait_for

ROUNDS = "pgrep -x 'load|nested-guest' >/dev/null && stat -c %s /run/load.*"


def install(vm, program):
    vm.tine.run("cp", vm.tine.test_programs / program, f"{vm}:/usr/local/bin/{program}")


def start(vm, program="load"):
    install(vm, program)
    vm.detach(f"exec {program} {'/root/load' * (program == 'load')} 2>/run/errors")
    wait_for(lambda: vm.succeeds("test -s /run/load.0 || test -s /run/errors"))
    check(vm)


def rounds(vm):
    """Of each thread. It fails if the program has found a fault."""
    return [int(count) for count in vm.output(f"{ROUNDS} || ! cat /run/errors >&2").split()]


def check(*vms):
    """Waits until each thread has been through all its pages again."""
    for vm in vms:
        before = rounds(vm)
        wait_for(lambda: all(now >= then + 2 for then, now in zip(before, rounds(vm))))

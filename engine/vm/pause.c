/* Pausing stops the CPUs and drains the disk, but QEMU still moves bytes between the agent's socket
 * and the guest's RAM. If it did so between saving the devices and copying RAM, the two would
 * disagree about the port's queues, and the snapshot would not load. So the link is held, and QEMU
 * is made to take what it has been sent. */
#include "engine/vm/pause.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "cow-store/base/fault.h"

enum {
    /* QEMU reads 4 KiB of a socket at each turn of its loop. Half of that is a safe count. */
    BYTES_PER_TURN = 2048,
    /* In one turn it notices that a socket has data or room, and by the next it has acted. */
    LAST_TURNS = 2,
};

static int unread_bytes(const Run *run)
{
    int bytes = 0;
    ioctl(run->agent_fd, SIOCOUTQ, &bytes);
    return bytes;
}

/* Afterwards QEMU has read everything, or has no room in the paused guest for the rest. */
static bool settle_agent_port(const Run *run, GError **error)
{
    for (int turns = unread_bytes(run) / BYTES_PER_TURN + 1; turns > 0 && unread_bytes(run) > 0;
         turns--)
        if (!machine_turn_loop(run->machine, error))
            return false;
    for (int turns = LAST_TURNS; turns > 0; turns--)
        if (!machine_turn_loop(run->machine, error))
            return false;
    return true;
}

bool vm_pause(Vm *vm, GError **error)
{
    link_hold(vm->link);
    return machine_pause(vm->run->machine, error) && fault_check("vm.paused", error) &&
           settle_agent_port(vm->run, error);
}

bool vm_unpause(Vm *vm, GError **error)
{
    fault_point("vm.unpause");
    bool resumed = !vm->run || machine_resume(vm->run->machine, error);
    link_release(vm->link);
    return resumed;
}

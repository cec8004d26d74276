/* What launching a machine and adopting one have in common. Private to the machines. */
#pragma once

#include "engine/host/home-process.h"
#include "engine/qemu/machine-private.h"

/* With no process yet. */
Machine *machine_new(Hypervisor *hypervisor, const char *id);
const char *machine_domain_name(const Machine *machine);

bool machine_make_folder(Machine *machine, GError **error);

/* The id of the process that listens in the machine's folder, or 0. */
pid_t machine_ask_pid(Machine *machine, GError **error);

/* Begins to watch and command the machine's process. */
bool machine_take_hold(Machine *machine, pid_t pid, GError **error);

/* What libvirt and QEMU have written about it, which may be nothing. Free with g_free(). */
char *machine_read_log(Machine *machine);

/* How a process that is gone has ended, by that log. */
MachineEnd machine_read_end(Machine *machine);

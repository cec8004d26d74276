/* Shared by the files that implement machine.h. */
#pragma once

#include <pthread.h>

#include "engine/qemu/machine.h"
#include "engine/qemu/qmp.h"

/* What libvirt's thread has heard of a machine. */
typedef struct Observer Observer;

struct Machine {
    Hypervisor *hypervisor;
    char *id;
    char *directory;
    virDomainPtr domain; /* NULL for a process that libvirt has lost */
    int log_fd;          /* of such a one, or -1 */
    pid_t pid;
    int pidfd;
    Qmp *monitor;
    int devices_set; /* QEMU's number for the last file that it was to save into, or 0 */
    bool pause_sent; /* and no resume since */
    Observer *observer;
};

/* Without a `domain` it hears nothing. */
Observer *observer_new(virDomainPtr domain, GError **error);
void observer_free(Observer *observer);

/* Makes a file in the machine's folder that QEMU can open with `mode`, and returns it open. */
int machine_create_file(Machine *machine, const char *name, mode_t mode, GError **error);

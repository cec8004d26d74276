/* Machines without QEMU, under an engine that is otherwise real. A guest's memory is one number,
 * and its agent answers at once unless it is told to hang. Any thread may call. */
#pragma once

#include <stdatomic.h>

#include "engine/qemu/machine.h"

typedef struct {
    bool hangs;         /* no agent answers */
    bool pauses_hang;   /* until this is unset */
    int loads_to_fail;  /* if positive, that many loads from now, one fails */
    bool loses_events;  /* ends are not reported, and show only to whoever asks */
    int waiting_calls;  /* that wait for an agent or a pause */
    int running_guests; /* machines that were given a guest, and have not been killed */
    int boots;
    GThread *last_booter;
} FakeHost;

/* `FAKE_HOST(hangs = true);` changes a field, and `fake_host().boots` reads one. */
#define FAKE_HOST(change) \
    do { \
        FakeHost *changed_host = fake_host_lock(); \
        changed_host->change; \
        fake_host_unlock(); \
    } while (0)
FakeHost *fake_host_lock(void);
void fake_host_unlock(void);
FakeHost fake_host(void);

/* Whether every QEMU counts as stopped by a signal. */
extern atomic_bool fake_machines_are_frozen;

/* These take the id of a machine, and do nothing if it is gone. */
void fake_guest_write(const char *id, int value);
int fake_guest_read(const char *id);
void fake_machine_end(const char *id, MachineEnd end);
void fake_machine_stall(const char *id);

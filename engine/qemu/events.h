/* How a QEMU process ends, from libvirt's events or from the domain's log. Any thread may call. */
#pragma once

#include <jansson.h>

#include "engine/qemu/machine.h"

typedef struct MachineEvents MachineEvents;

/* Subscribes to the events of `domain`. With NULL, none ever arrive. These two call libvirt. */
MachineEvents *machine_events_new(virDomainPtr domain, GError **error);
void machine_events_free(MachineEvents *events);

/* As machine_watch(). */
void machine_events_watch(MachineEvents *events, MachineEventFunc notify, void *data);

/* Takes the result of query-status. If that says KVM has failed, this reports the end, and returns
 * false. */
bool machine_events_check_status(MachineEvents *events, const json_t *status);

/* MACHINE_RUNNING if no event has reported an end within `timeout_ms`. */
MachineEnd machine_events_await_end(MachineEvents *events, unsigned timeout_ms);

/* For when the events were missed. `has_shut_down` says that QEMU still runs, and reports the
 * status "shutdown"; otherwise the process is gone. No I/O. */
MachineEnd machine_end_from_log(const char *log, bool has_shut_down);

/* What a home needs to run QEMU: the runtime folder, libvirt's QEMU driver and the disk server.
 * They start when a VM first needs them, so an engine on a host without them can still list, remove
 * and say what is missing. Calls block; any thread may call. */
#pragma once

#include "engine/host/home-process.h"
#include "engine/qemu/capabilities.h"
#include "engine/vm/home.h"

typedef struct Driver Driver;

/* Finds the processes that earlier engines left running, and starts nothing. */
Driver *driver_open(Home *home, GError **error);

/* With no VM running, nothing is left: no disk server, and no runtime folder. */
void driver_close(Driver *driver, bool vms_running);

/* Once it has started, this takes notice of a QEMU that has been updated, and makes again what has
 * been deleted of the runtime folder. */
bool driver_start(Driver *driver, GError **error);

/* The same, but a driver that has not started stays so. */
bool driver_repair(Driver *driver, GError **error);

/* How often the runtime folder has been repaired. Does not block. */
unsigned driver_repair_count(const Driver *driver);

/* These do not block, and their results last as long as the driver. */
Home *driver_home(const Driver *driver);
const GPtrArray *driver_found_processes(const Driver *driver); /* of HomeProcess, when it opened */

/* So do these, which are NULL until driver_start() has succeeded. */
const Runtime *driver_runtime(const Driver *driver);
Hypervisor *driver_hypervisor(const Driver *driver);
QemuCapabilities *driver_capabilities(const Driver *driver);

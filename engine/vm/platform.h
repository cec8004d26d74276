/* The services that all the VMs of a home share. Each is an opaque type that any thread may use,
 * and the Platform itself does not change while it is open. */
#pragma once

#include "engine/network/network.h"
#include "engine/vm/pool.h"

typedef const struct {
    GMainContext *loop;
    Home *home;
    Driver *driver;
    QemuPool *pool;
    NetworkThread *network_thread;
    HostMemory *host_memory;
    Foreground *foreground;
    Meters *meters;
} Platform;

/* These block. They are home_open() and driver_close(), with all the rest. */
Platform *platform_open(const char *directory, GMainContext *loop, GError **error);
void platform_close(Platform *platform, bool vms_running);

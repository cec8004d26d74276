/* What all the VMs of a home stand on. The store is open from the start. libvirt and the disk
 * server start when a VM first needs them, so an engine on a host without them can still list,
 * remove and say what is missing. Calls block; any thread may call. */
#pragma once

#include <stdatomic.h>

#include "engine/host/disk-service.h"
#include "engine/host/headroom.h"
#include "engine/host/home-folder.h"
#include "engine/host/home-process.h"
#include "engine/network/network.h"
#include "engine/qemu/capabilities.h"
#include "engine/host/foreground.h"
#include "engine/vm/meters.h"
#include "snapshot/memory/cache.h"

/* The folders of a home. */
#define HOME_STORE "store"
#define HOME_DISKS "disks"
#define HOME_EXPORTS "exports"
#define HOME_CACHE "cache"
#define HOME_FORWARDS "forwards"
#define HOME_SCRATCH "scratch"
#define HOME_AUDIT "audit"
#define HOME_SECRETS "secrets"

typedef struct RunPool RunPool;

typedef struct {
    size_t all;
    size_t running;
} VmCounts;

typedef struct {
    char *home;
    HomeFolder *home_folder;
    GPtrArray *survivors; /* of HomeProcess, as they were when the engine started */
    char *exports_directory;
    Settings settings;
    GMainContext *loop;
    Store *store;
    MemoryCache *memory_cache;
    Audit *audit;
    Vault *vault;
    NetworkHub *hub;
    Lull *lull;
    RunPool *pool;
    Meters meters;
    Headroom *headroom;

    pthread_mutex_t booking_lock;
    VmCounts booked; /* by operations that have yet to commit them */

    atomic_uint repairs; /* of the runtime folder */

    /* These are set once platform_start() has succeeded. All but the last stay so. */
    pthread_mutex_t lock;
    Runtime *runtime;
    Hypervisor *hypervisor;
    QemuCapabilities *capabilities;
    DiskService *disk_service;
} Platform;

/* Takes the home's lock, or fails with TINE_ERROR_HOME_IN_USE. */
Platform *platform_open(const char *home, GMainContext *loop, GError **error);

/* Once it has started, this takes notice of a QEMU that has been updated, and makes again what has
 * been deleted of the runtime folder. */
bool platform_start(Platform *platform, GError **error);

/* The same, but a platform that has not started stays so. */
bool platform_repair(Platform *platform, GError **error);

/* With no VM running, nothing is left: no disk server, and no runtime folder. */
void platform_close(Platform *platform, bool vms_running);

/* `name` may be NULL. Free with g_free(). */
char *platform_path(const Platform *platform, const char *folder, const char *name);

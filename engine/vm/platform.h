/* What all the VMs of a home stand on. The store is open from the start. libvirt and the disk
 * server start when a VM first needs them, so an engine on a host without them can still list,
 * remove and say what is missing. Calls block; any thread may call. */
#pragma once

#include "engine/host/disk-service.h"
#include "engine/host/headroom.h"
#include "engine/network/network.h"
#include "engine/qemu/repertoire.h"
#include "engine/vm/lull.h"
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

    /* These are set, and stay so, once platform_start() has succeeded. */
    pthread_mutex_t lock;
    Runtime *runtime;
    Hypervisor *hypervisor;
    Repertoire *repertoire;
    DiskService *disk_service;
} Platform;

Platform *platform_open(const char *home, GMainContext *loop, GError **error);

/* Once it has started, this only takes notice of a QEMU that has been updated. */
bool platform_start(Platform *platform, GError **error);

/* With no VM running, nothing is left: no disk server, and no runtime folder. */
void platform_close(Platform *platform, bool vms_running);

/* `name` may be NULL. Free with g_free(). */
char *platform_path(const Platform *platform, const char *folder, const char *name);

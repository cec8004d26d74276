/* QEMU processes that wait for a guest, so that no request waits for one to start. The pool keeps
 * some for each of the profiles that were used lately, refills when the engine is idle, and empties
 * when it is not used. Any thread may call. */
#pragma once

#include "engine/host/foreground.h"
#include "engine/host/memory.h"
#include "engine/host/meters.h"
#include "engine/vm/qemu-process.h"

typedef struct QemuPool QemuPool;

QemuPool *qemu_pool_new(Driver *driver, HostMemory *host_memory, Foreground *foreground,
                        Meters *meters);

/* Blocks until its processes are gone. */
void qemu_pool_free(QemuPool *pool);

/* Says that `count` VMs of this profile may start soon. The pool keeps that many for a while,
 * within a bound. Does not block. */
void qemu_pool_expect(QemuPool *pool, const Record__Profile *profile, size_t count);

/* A process that waits for device state: one of the pool's, or else a new one. Blocks. */
QemuProcess *qemu_pool_take(QemuPool *pool, const Record__Profile *profile, GError **error);

/* How many processes wait, for any profile. */
size_t qemu_pool_count(QemuPool *pool);

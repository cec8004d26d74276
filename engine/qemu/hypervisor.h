/* The connection to libvirt. By default libvirt's QEMU driver runs inside
 * this process, so no daemon is needed. Calls block; any thread may call. */
#pragma once

#include <libvirt/libvirt.h>

#include "engine/host/runtime.h"

/* Where the embedded driver keeps its status files, in the runtime folder. */
#define STATUS_FOLDER "libvirt/run/qemu"

typedef struct Hypervisor Hypervisor;

/* The path of the host's QEMU. Free with g_free(). */
char *hypervisor_find_qemu(GError **error);

/* A process can embed the driver only once. */
Hypervisor *hypervisor_open(const Runtime *runtime, GError **error);

/* The last step of hypervisor_open(), in two halves, which leave the runtime folder alone. */
Hypervisor *hypervisor_new(const Runtime *runtime);
bool hypervisor_connect(Hypervisor *hypervisor, const char *uri, GError **error);

/* These do not block, and their results last as long as the hypervisor. */
const Runtime *hypervisor_runtime(const Hypervisor *hypervisor);
virConnectPtr hypervisor_connection(const Hypervisor *hypervisor);
const char *hypervisor_emulator(const Hypervisor *hypervisor); /* the launcher's path */

/* When libvirt starts, it rewrites the status file of each running domain, and kills the domain if
 * it cannot. So each machine reserves space in its folder, if there is any, and the next engine's
 * hypervisor_open() releases it. */
void hypervisor_reserve_status_space(const char *machine_directory);

/* QEMU and libvirt do not always say why they could not write. If the runtime folder is full, this
 * replaces `*error` with one that says so. */
void hypervisor_explain_no_space(const Hypervisor *hypervisor, GError **error);

/* Whether the runtime folder has what libvirt needs to start a machine, and making that again. */
bool hypervisor_has_all_files(const Hypervisor *hypervisor);
bool hypervisor_repair(Hypervisor *hypervisor, GError **error);

/* libvirt cleans up after a killed process asynchronously, and writes to the runtime folder as it
 * does. This waits a few seconds at most for it to have no domain left. */
void hypervisor_await_idle(Hypervisor *hypervisor);

void hypervisor_free(Hypervisor *hypervisor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Hypervisor, hypervisor_free)

/* Like fail_errno(), for this thread's last libvirt error. */
bool fail_libvirt(GError **error, const char *context);

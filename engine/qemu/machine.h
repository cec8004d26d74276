/* One QEMU process, as a transient libvirt domain with a folder of its own in the runtime folder.
 * Calls block unless they say otherwise. One thread at a time may use a Machine. */
#pragma once

#include "engine/qemu/domain-xml.h"
#include "engine/qemu/hypervisor.h"

typedef struct Machine Machine;

typedef struct {
    const Record__Profile *profile;
    const char *export_name;
    /* To boot. Without these it waits for machine_load(). */
    GBytes *kernel;
    GBytes *initramfs;
    DomainMode mode;
    /* Puts what that mode needs into the machine's folder, before QEMU starts. May be NULL. */
    bool (*prepare_folder)(Machine *machine, void *data, GError **error);
    void *data;
} MachineSpec;

typedef enum {
    MACHINE_RUNNING,
    MACHINE_POWERED_OFF,
    MACHINE_REBOOTED,
    MACHINE_PANICKED,
    MACHINE_KVM_FAILED, /* QEMU lives on, but the guest's CPU is in no state to go on from */
    MACHINE_DIED,
    MACHINE_UNREACHABLE, /* its sockets were deleted, so adopting it has ended it */
} MachineEnd;

/* Starts QEMU, paused. */
Machine *machine_launch(Hypervisor *hypervisor, const MachineSpec *spec, GError **error);

/* libvirt kills a process that it fails to reconnect to for any reason, and deletes its sockets.
 * This prevents both. Call it before the hypervisor is opened, for each machine to be adopted. */
void machine_protect_from_libvirt(const char *runtime_directory, const char *id, pid_t pid);

/* Takes over a process that an earlier engine launched. If that has ended, this returns NULL with
 * no error, and `*end` says how. A failure leaves the process as it is. `survives` says that the
 * process is known to run, whether or not libvirt knows of it. */
Machine *machine_adopt(Hypervisor *hypervisor, const char *id, pid_t pid, bool survives,
                       MachineEnd *end, GError **error);

/* Whether it was adopted without libvirt. It can be used and saved, but machine_watch() reports
 * nothing, and a reboot is reported as MACHINE_DIED. */
bool machine_is_unmanaged(const Machine *machine);

/* Whether all its sockets are still in its folder. */
bool machine_has_folder(Machine *machine);

/* Whether a socket can no longer be reached at all, so that no later engine could adopt it. */
bool machine_is_unreachable(Machine *machine);

/* Reserves space for its status file, as hypervisor_reserve_status_space() explains. A launch does
 * this itself; call it after an adoption. */
void machine_reserve_status_space(Machine *machine);

/* Kills the machines whose ids are not in the set `keep`, and removes what they left. */
void machine_sweep(Hypervisor *hypervisor, GHashTable *keep);

/* Returns once the process is gone. */
void machine_kill(Machine *machine);

/* Leaves the process running. */
void machine_free(Machine *machine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Machine, machine_free)

/* These do not block. */
const char *machine_id(const Machine *machine);
pid_t machine_pid(const Machine *machine);

/* A file in its folder, which goes with the process. Free with g_free(). */
char *machine_path(const Machine *machine, const char *name);

/* Connects to one of the sockets of domain-xml.h, also after its file has been deleted. */
int machine_connect(Machine *machine, const char *socket_name, GError **error);

/* Pausing drains and flushes the disk. */
bool machine_pause(Machine *machine, GError **error);
bool machine_resume(Machine *machine, GError **error);

/* Returns after one more iteration of QEMU's main loop, in which it polls its sockets. Fails, and
 * reports the end, if KVM has stopped the guest. */
bool machine_await_loop_iteration(Machine *machine, GError **error);

/* Saving the state of everything but RAM and disk. Make the file, pause the machine, begin, and
 * finish. The guest's RAM can be copied in between, as a migration sends it before the devices. */
int machine_make_devices_file(Machine *machine, GError **error);
void machine_begin_save(Machine *machine);
GBytes *machine_finish_save(Machine *machine, int fd, GError **error);

/* Gives that state to a machine that waits for it. The guest runs as soon as it has loaded; if it
 * does not load, the machine ends. */
bool machine_load(Machine *machine, GBytes *devices, GError **error);

/* The same, but the guest stays paused. */
bool machine_load_paused(Machine *machine, GBytes *devices, GError **error);

/* How it ended, if it has, waiting up to `timeout_ms` for that. */
MachineEnd machine_await_end(Machine *machine, unsigned timeout_ms);

/* "the guest powered off" and so on, for one that has ended. */
const char *machine_describe_end(MachineEnd end);

/* The last error message in QEMU's log, or NULL. Free with g_free(). */
char *machine_last_error(Machine *machine);

/* Says that the machine has ended or, with MACHINE_RUNNING, that it has paused itself over a failed
 * disk request, which it will retry when resumed; `stall` is then a constant that says why. Runs on
 * libvirt's thread, and must neither block nor call the machine. Never runs after machine_kill(),
 * machine_free() or a later machine_watch(), whose `notify` may be NULL. */
typedef void (*MachineEventFunc)(MachineEnd end, const char *stall, void *data);
void machine_watch(Machine *machine, MachineEventFunc notify, void *data);

/* For a QEMU that does not answer. Any thread may call these three while the machine exists, and
 * they do not block. */

enum {
    /* How long to wait for a QEMU that has been stopped: a debugger may only be attaching. */
    FROZEN_TIMEOUT_MS = 2000
};

/* Fails if a signal or a debugger has stopped the process. */
bool machine_check_not_frozen(const Machine *machine, GError **error);

/* Stops the process with a signal, or lets it go on. Send it no command meanwhile. */
void machine_set_frozen(const Machine *machine, bool frozen);

/* Sends SIGKILL, which ends any call that waits for QEMU. machine_kill() must still follow. */
void machine_send_kill(const Machine *machine);

/* The rest is for a machine that records or replays. */

/* Has the kernel kill the process when the descriptor that this returns is closed, as it is when
 * the engine dies. No later engine could take such a machine over. */
int machine_kill_on_close(Machine *machine, GError **error);

/* Before QEMU starts: makes its empty log, and returns that open. */
int machine_make_log(Machine *machine, bool writable, GError **error);

/* These two fail with TINE_ERROR_TIMEOUT if QEMU is silent for `timeout_ms`. */
bool machine_count_instructions(Machine *machine, unsigned timeout_ms, uint64_t *count,
                                GError **error);
bool machine_is_paused(Machine *machine, unsigned timeout_ms, bool *paused, GError **error);

/* Returns once QEMU has exited by itself, which is when it completes its log. */
bool machine_quit(Machine *machine, GError **error);

/* Such as "7.2.22". Free with g_free(). */
char *machine_qemu_version(Machine *machine);

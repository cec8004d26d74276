/* Processes that outlive the engine, held by pidfd so that a reused number is never signalled. */
#pragma once

#include <sys/types.h>

#include "cow-store/base/error.h"

/* A pidfd, or -1 with errno set. It polls as readable once the process has exited. */
int process_open(pid_t pid);

bool process_is_alive(int pidfd);

/* Whether it has exited, waiting up to `timeout_ms` for that, or for ever if that is -1. */
bool process_await_exit(int pidfd, int timeout_ms);

/* Blocks until the process uses next to no CPU, or for at most `timeout_ms`. */
void process_await_quiet(pid_t pid, unsigned timeout_ms);

/* Blocks until it is gone. */
void process_kill(int pidfd);

/* While a process is protected, libvirt cannot signal it, and takes it for gone when it tries. */
void process_protect_from_libvirt(pid_t pid, bool is_protected);

/* Lets this thread read what /proc has of a process, until the result is cleared. Root without
 * CAP_SYS_PTRACE, as in most containers, must open files as that process's user for it. */
typedef bool ProcessAccess;
ProcessAccess process_access_begin(pid_t pid);
void process_access_end(const ProcessAccess *access);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ProcessAccess, process_access_end)

/* An O_PATH descriptor of a file that the process has open, and whose path ends in `ending` or did
 * before it was deleted. Returns -1, with TINE_ERROR_FILE_MISSING if it has none. */
int process_open_file(pid_t pid, const char *ending, GError **error);

/* Makes the engine the parent of its orphaned descendants, QEMU among them, and reaps them on
 * `loop`. Under an init that reaps late or never, libvirt would wait long for each. The main thread
 * must run `loop`. To stop, destroy and unreference the source. */
GSource *process_reap_orphans(GMainContext *loop);

/* Processes that outlive the engine, held by pidfd so that a reused number is never signalled. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* A pidfd, or -1 with errno set. It polls as readable once the process has exited. */
int process_open(pid_t pid);

bool process_is_alive(int pidfd);

/* Whether it has exited, waiting up to `timeout_ms` for that, or for ever if that is -1. */
bool process_await_exit(int pidfd, int timeout_ms);

/* Blocks until the process uses next to no CPU, or for at most `timeout_ms`. */
void process_await_quiet(pid_t pid, unsigned timeout_ms);

/* Blocks until it is gone. */
void process_kill(int pidfd);

/* Makes the engine the parent of its orphaned descendants, QEMU among them, and reaps them on
 * `loop`. Under an init that reaps late or never, libvirt would wait long for each. The main thread
 * must run `loop`. To stop, destroy and unreference the source. */
GSource *process_reap_orphans(GMainContext *loop);

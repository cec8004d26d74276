/* LMDB trusts its file, which it reads through a mapping. A file that is damaged, cut short or on a
 * bad sector makes it fault, or fail an assertion. A signal guard turns either into a status.
 * Private to cow-store. Any thread may call. */
#pragma once

#include <lmdb.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    STATUS_DAMAGED = MDB_LAST_ERRCODE + 100
};

/* Takes over SIGBUS and SIGSEGV. Outside a guard they do what they did before. But on a full file
 * system that copies on write, writing to any mapped file is a SIGBUS; so such a write is first
 * tried again, with room from the reserve of the store in `directory`. */
int signal_guard_install(MDB_env *environment, const char *directory);

/* Gives the status of `call`, or STATUS_DAMAGED. `call` may be left by a jump, so it must take no
 * lock and own no memory. */
int signal_guard_run(int (*call)(void *data), void *data);

/* Whether these mapped bytes can be read. It touches each of their pages. */
bool mapping_is_readable(const void *data, size_t size);

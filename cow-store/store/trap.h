/* LMDB trusts its file, which it reads through a mapping. One that is damaged, cut short or on a
 * bad sector makes it fault, or fail an assertion. A trap turns either into a status. Private to
 * the store. Any thread may call. */
#pragma once

#include <lmdb.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    STATUS_TRAPPED = MDB_LAST_ERRCODE + 100
};

/* Takes over SIGBUS and SIGSEGV. Outside a trap they do what they did before. But on a full file
 * system that copies on write, writing to any mapped file is a SIGBUS; so such a write is first
 * tried again, with room from the reserve of the store in `directory`. */
int trap_install(MDB_env *environment, const char *directory);

/* Gives the status of `call`, or STATUS_TRAPPED. It must take no lock and own no memory. */
int trap_run(int (*call)(void *data), void *data);

/* Whether these mapped bytes can be read. It touches each of their pages. */
bool trap_probe(const void *data, size_t size);

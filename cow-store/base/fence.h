/* Confining a process, and all that it starts, with Landlock. Behind the fence it can open only
 * what was allowed, and can debug or signal only its own kind. A kernel enforces as much of this as
 * it knows, which may be nothing. On any kernel the process is marked, so that our own sockets can
 * refuse it, and can be kept off the network. This needs only libc. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The versions of Landlock that added something that we rely on. */
enum {
    FENCE_VERSION_FILES = 1,
    FENCE_VERSION_TRUNCATE = 3,
    FENCE_VERSION_TCP = 4,
    FENCE_VERSION_SIGNALS = 6,
    FENCE_VERSION_SOCKETS = 9,
};

typedef enum {
    GATE_READ,    /* and run */
    GATE_USE,     /* read and write files that exist */
    GATE_CONNECT, /* to Unix sockets */
    GATE_OWN,     /* anything */
} GateKind;

/* It covers all that is beneath `path`. One whose path is NULL or not there allows nothing. */
typedef struct {
    const char *path;
    GateKind kind;
} Gate;

/* 0 if the kernel has no Landlock. */
int fence_version(void);

/* Also allows what any program needs: to read the system's programs, libraries and settings. Call
 * it before there is a second thread. Fails with errno set. */
bool fence_raise(const Gate *gates, unsigned count, bool allow_tcp);

/* Gives the mark to a process that an earlier release confined without it. */
void fence_mark(pid_t pid);

/* False only if the process is there, and has no mark. */
bool fence_may_confine(pid_t pid);

/* Confines a process, and all that it starts, with Landlock and seccomp. A confined process can
 * open only the paths that its rules allow, and can trace or signal only processes that are
 * confined with it. A kernel enforces as much of Landlock as it knows, which may be nothing. On any
 * kernel the process can be kept off the network, and is marked so that our own sockets can refuse
 * it. This needs only libc. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The versions of Landlock that added something that we rely on. */
enum {
    LANDLOCK_VERSION_FILES = 1,
    LANDLOCK_VERSION_TRUNCATE = 3,
    LANDLOCK_VERSION_TCP = 4,
    LANDLOCK_VERSION_SIGNALS = 6,
    LANDLOCK_VERSION_SOCKETS = 9,
};

typedef enum {
    PATH_ACCESS_READ,    /* and run */
    PATH_ACCESS_USE,     /* read and write files that exist */
    PATH_ACCESS_CONNECT, /* to Unix sockets */
    PATH_ACCESS_OWN,     /* anything */
} PathAccess;

/* It covers all that is beneath `path`. One whose path is NULL or not there allows nothing. */
typedef struct {
    const char *path;
    PathAccess kind;
} PathRule;

/* 0 if the kernel has no Landlock. */
int landlock_version(void);

/* Also allows what any program needs: to read the system's programs, libraries and settings. Call
 * it before there is a second thread. Fails with errno set. */
bool confinement_enter(const PathRule *rules, unsigned count, bool allow_tcp);

/* Gives the mark to a process that an earlier release confined without it. */
void confinement_mark(pid_t pid);

/* False only if the process is there, and has no mark. */
bool confinement_may_apply(pid_t pid);

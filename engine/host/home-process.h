/* The QEMUs and disk servers that earlier engines left running, as /proc shows them. This needs
 * nothing of the runtime folder, and still works when the home has been renamed. Calls block. */
#pragma once

#include <sys/types.h>

#include "cow-store/base/error.h"

/* Before a machine's id, in the names of its domain and of its folder. */
#define MACHINE_PREFIX "tine-"

typedef struct {
    pid_t pid;
    char *machine_id; /* NULL for a disk server */
    char *runtime;    /* the folder that it was started in, which may be gone */
    bool is_ours;     /* a copy of a home names the original's processes too */
    bool is_certain;  /* that was shown by the process itself */
    bool has_deleted_store;
    GBytes *command;
} HomeProcess;

/* Those of every home of this user. Fails rather than leave one out. */
GPtrArray *home_processes_find(const char *home, GError **error);

/* NULL unless that machine still has that process. */
const HomeProcess *home_processes_get(const GPtrArray *survivors, const char *machine_id, pid_t pid);

/* Has the home's disk servers, but the one that is `kept`, end once their clients have left. */
void home_processes_retire_disk_servers(const GPtrArray *survivors, pid_t kept);

/* Returns once it is gone. */
void home_process_kill(const HomeProcess *survivor);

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
    bool is_ours;     /* it belongs to the home that was searched for */
    bool is_certain;  /* `is_ours` comes from its mappings, and not from a link */
    bool has_deleted_store;
    GBytes *command;
} HomeProcess;

/* The processes of all of this user's homes, in an array that owns them. Fails rather than leave
 * one out. */
GPtrArray *home_processes_find(const char *home, GError **error);

/* NULL unless that machine still has that process. */
const HomeProcess *home_processes_get(const GPtrArray *processes, const char *machine_id,
                                      pid_t pid);

/* Tells the home's disk servers, except process `kept`, to exit once their clients have left. */
void home_processes_retire_disk_servers(const GPtrArray *processes, pid_t kept);

/* Returns once it is gone. */
void home_process_kill(const HomeProcess *process);

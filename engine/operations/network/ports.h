/* A VM's forwards. Its entry lists them, and they listen for as long as the VM exists. The rules
 * at the top of engine.h apply. */
#pragma once

#include "cow-store/base/task.h"
#include "snapshot/entry.h"

typedef struct Engine Engine;
typedef struct Job Job;

typedef struct {
    uint32_t port;
    const char *listen; /* a shared HOST:PORT */
    bool unix_socket;
} ForwardOptions;

/* Returns the VM. `*forward` points into that entry. */
Entry *engine_add_forward(Engine *engine, const char *reference, const ForwardOptions *options,
                          const Record__Forward **forward, Task *task, GError **error);
bool engine_remove_forward(Engine *engine, const char *reference, uint32_t port, Task *task,
                           GError **error);

/* Opens those of the entry. One whose address is taken is tried again when it is next asked for. */
void job_open_forwards(Job *job);

/* Whether a forward's Unix socket is missing. It needs no lock. */
bool entry_lacks_socket(const Entry *entry);

/* Makes such sockets again. Those that the entry has in another folder, as after the home was
 * renamed or copied, get the same names in this home. */
void job_restore_sockets(Job *job);

/* Changes to a VM that several operations make, and that the engine also makes unasked. Each is
 * part of a job, and blocks. */
#pragma once

#include "engine/core/job.h"

/* Starts a VM that has no process, on its saved disk or its live one, and commits that. `event` is
 * for its hooks. On failure the VM is as it was. */
bool job_start_vm(Job *job, const Launch *launch, const char *event, GError **error);

typedef enum {
    SUSPEND_PLAIN,
    SUSPEND_DOZING,      /* after link_doze(): its streams wait for it */
    SUSPEND_HIBERNATING, /* the next engine resumes it */
} SuspendMode;

/* A plain one of a VM that is dozing makes it suspended, and ends its streams. */
bool job_suspend(Job *job, SuspendMode mode, GError **error);

/* Resumes a VM that is suspended or dozing, and otherwise does what job_require_running() does. */
bool job_wake(Job *job, GError **error);

/* Boots a guest that has rebooted. One that does not boot is committed as stopped or failed. */
bool job_reboot(Job *job, GError **error);

/* Replaces the agent of a VM that was adopted from an earlier release. A guest that cannot take the
 * new one goes on with the old, so this fails only if it is cancelled. */
bool job_upgrade_agent(Job *job, GError **error);

/* Removes the VM, whatever its state. `detail` is for the audit record, and may be NULL. */
bool job_remove_vm(Job *job, const char *detail, GError **error);

/* For how long the VM has had no call, command or traffic. It needs no job, and does not block. */
int64_t engine_idle_us(Engine *engine, const char *id);

/* The snapshot that a create from `reference` starts from when it has no options. For an image that
 * is its shared boot, so this may build and boot the image. It needs no job. */
Entry *create_find_origin(Engine *engine, const char *reference, Task *task, GError **error);

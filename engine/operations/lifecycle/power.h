/* Suspending and resuming, for whatever does that unasked. Calls block. */
#pragma once

#include "engine/core/job.h"

typedef enum {
    SUSPEND_PLAIN,
    SUSPEND_DOZING,      /* after link_doze(): its streams wait for it */
    SUSPEND_HIBERNATING, /* the next engine resumes it */
} SuspendMode;

/* Of a VM that has idled or hibernated, a plain one takes away that mark, and ends its streams. */
bool job_suspend(Job *job, SuspendMode mode, GError **error);

/* Resumes a suspended VM, and otherwise does what job_require_running() does. */
bool job_wake(Job *job, GError **error);

/* Wakes the VM if its link's bell has rung, or else turns away all that waits for it. */
bool job_answer_bell(Job *job, GError **error);

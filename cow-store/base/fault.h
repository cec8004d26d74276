/* Fault points: named places, one at each step that changes state, where a test can have the
 * process killed, the step fail, or the thread wait. Unless TINE_FAULTS was set when the process
 * started, a point is one untaken branch. Any thread may pass one.
 *
 * TINE_FAULTS names a folder. Passing the point NAME makes the file NAME.reached there, and obeys
 * the file NAME if there is one, which holds an action:
 *
 *   kill   the process gets SIGKILL
 *   fail   the step fails with EIO
 *   full   the step fails with ENOSPC
 *   wait   the thread waits until NAME.fired is removed
 *
 * An action is taken once: NAME goes and NAME.fired appears, with the id of the process. "kill 3"
 * acts on the third pass, and "fail always" on each, until NAME is removed.
 *
 * A name is a literal, "subject.step", on the line of the call. That is how tests/vm/faults.py
 * lists the points. Each action that is taken adds "NAME ACTION" to the file that TINE_FAULT_LOG
 * names, if any, so that a point which no test uses is noticed. */
#pragma once

#include "cow-store/base/error.h"

/* For the functions below. */
extern const char *fault_folder;
int fault_trigger(const char *name);

/* A point where nothing can fail, such as just after a commit. */
static inline void fault_point(const char *name)
{
    if (G_UNLIKELY(fault_folder))
        fault_trigger(name);
}

bool fault_trigger_or_fail(const char *name, GError **error);

/* A point before a step that can fail: `if (!fault_check("disk.seal", error) || !seal(...))`.
 * On failure errno is set too, so `error` may be NULL. */
static inline bool fault_check(const char *name, GError **error)
{
    return G_LIKELY(!fault_folder) || fault_trigger_or_fail(name, error);
}

/* An Exec or Attach call, joined to this process's standard streams. */
#pragma once

#include "grpc-api/clients/cli/invocation.h"
#include "grpc-api/proto/tine/v1/processes.pb-c.h"

typedef struct {
    bool leaves_stdout; /* to the verb, so that all output goes to stderr */
    bool vm_is_leased;  /* so there is no later time at which to read on */

    /* What came of it. */
    bool started;
    uint64_t id;
    bool timed_out;
} Execution;

/* Runs a process to its end, and makes its status that of the invocation. */
bool attachment_exec(Invocation *invocation, Tine__V1__Start *start, Execution *execution,
                     GError **error);

/* Prints a process's log. */
bool attachment_read_log(Tine__V1__Attach *attach, GError **error);

/* The status that `tine` ends with for a process that ended so. */
int exit_status(const Tine__V1__Exit *exit);

/* An Exec or Attach call, joined to this process's standard streams. */
#pragma once

#include "grpc-api/clients/cli/arguments/invocation.h"
#include "grpc-api/proto/tine/v1/processes.pb-c.h"

typedef struct {
    bool leaves_stdout; /* the verb needs stdout, so all output goes to stderr */
    bool vm_is_leased;  /* the VM ends with this process, so its log cannot be read later */

    /* Filled in by the call. */
    bool started;
    uint64_t id;
    bool timed_out;
} Execution;

/* Runs a process to its end, and makes its status that of the invocation; or, with `start.detach`,
 * prints its id. The user, timeout and environment come from the invocation's options. */
bool attachment_start(Invocation *invocation, Tine__V1__Start start, bool with_terminal,
                      Execution *execution, GError **error);

/* The same, but -d, -i and -t come from the options too. */
bool attachment_exec(Invocation *invocation, Tine__V1__Start start, Execution *execution,
                     GError **error);

/* Prints a process's log. */
bool attachment_read_log(Tine__V1__Attach *attach, GError **error);

/* The status that `tine` ends with for a process that ended so. */
int exit_status(const Tine__V1__Exit *exit);

/* Starts programs, without the agent's CPU weight or its protection from the OOM killer. Any thread
 * may call. */
#pragma once

#include "guest-agent/core/user.h"

typedef struct {
    const char *program; /* looked for on the environment's PATH */
    char *const *arguments;
    char *const *environment;
    const User *user;      /* NULL for root, in / */
    const char *directory; /* from the user's home; may be NULL */
    int fds[3];
    bool terminal;
    uint64_t cgroup;
    /* Unless it is -1, gets a Failure if the child cannot be set up, and is closed otherwise. A
     * program that cannot be run is no failure: the child says so and exits as a shell would. */
    int report;
} Spawn;

/* Does not wait for the child, which leads a new session. Returns a pidfd, or -1. */
int spawn(const Spawn *plan, pid_t *pid, Failure *failure);

/* These block. They run a program as root, and kill it after `timeout_ms`. */

/* Whether it exited with 0. `output` gets its stdout and stderr. */
bool program_run(char *const *arguments, int output, int timeout_ms);

/* Whether it printed one of `answers`, which end with NULL. */
bool program_prints(char *const *arguments, const char *const *answers, int timeout_ms);

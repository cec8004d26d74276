/* The agent's cgroups, beside systemd's:
 *
 *   tine/agent          the keeper and the agent, with a high CPU weight
 *   tine/work/ID        a process and all that it starts
 *   tine/work/helpers   hooks, and programs that the agent runs for itself
 *
 * Any thread may call. */
#pragma once

#include <sys/types.h>

#include "guest-agent/core/failure.h"

/* As an `id`, this names tine/work/helpers. */
#define CGROUP_HELPERS 0

bool cgroups_create(Failure *failure);
void cgroup_adopt_agent(pid_t pid);

/* Makes the group if need be, and returns a descriptor for it, or -1. */
int cgroup_open(uint64_t id, Failure *failure);

void cgroup_signal(uint64_t id, int signal);

/* Loop thread. Removes the groups of processes that have left nothing running. */
void cgroups_sweep(void);

/* These cover every process in tine/work. */
void cgroups_signal_work(int signal);
bool cgroups_have_work(void);

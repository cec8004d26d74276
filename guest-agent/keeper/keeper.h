/* Keeps an agent running. The keeper (tine-keeper) is the agent's supervisor: its parent, which
 * starts it again whenever it ends. The standby (tine-standby) is a systemd service that waits for
 * the keeper's lock, and starts a new keeper if the keeper and the agent are killed together. */
#pragma once

#include "guest-agent/core/worker.h"

/* Held by the keeper and the agent, and awaited by the standby. */
#define KEEPER_LOCK "lock"

/* In the agent's home. Takes the lock, and becomes a keeper with nothing to inherit. */
_Noreturn void keeper_begin(void);

/* The program's `keep` command. `serve` runs in the child, and does not return. */
_Noreturn void keeper_run(void (*serve)(void));

/* In the agent, with the loop's lock: takes the keeper's place if that is killed. */
void keeper_watch(void);

/* In the agent's home, before systemd starts. Writes nothing to the guest's disk. */
bool standby_install(Failure *failure);

/* The program's `standby` command. */
_Noreturn void standby_run(void);

/* The Replace request. A program that does not run, or cannot take over this agent's home, is
 * refused. */
bool replace_work(Worker *worker, const Agent__Request *request, Failure *failure);

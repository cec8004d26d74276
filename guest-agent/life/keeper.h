/* The keeper is the agent's parent, and starts it again whenever it ends. */
#pragma once

/* Held by the keeper and the agent, and awaited by the standby. */
#define KEEPER_LOCK "lock"

/* In the agent's home. Takes the lock, and becomes a keeper with nothing to inherit. */
_Noreturn void keeper_begin(void);

/* The program's `keep` command. `serve` runs in the child, and does not return. */
_Noreturn void keeper_run(void (*serve)(void));

/* In the agent, with the loop's lock: takes the keeper's place if that is killed. */
void keeper_watch(void);

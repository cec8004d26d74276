/* The two kinds of request on a link that a trail takes note of. */
#pragma once

#include "engine/audit/audit.h"
#include "engine/link/observer.h"

/* NULL unless the request transfers or changes files. */
Observation *file_access_observe(Trail *trail, const Agent__Request *request);

/* Follows a VM's commands to their exits. */
typedef struct Follower Follower;

Follower *follower_new(Trail *trail);
void follower_release(Follower *follower);
Trail *follower_trail(const Follower *follower);

/* NULL unless the request bears on commands. */
Observation *follower_observe(Follower *follower, Link *link, const Agent__Request *request);

/* Asks the guest for the exit of each command that no stream will report. Loop thread only. */
void follower_catch_up(Follower *follower, Link *link);

/* The hostname and machine id, which tell a fork from its parent. A file that cannot be written is
 * only logged, so that a guest with a full or read-only disk can still be forked. */
#pragma once

#include "guest-agent/core/failure.h"

bool identity_set_hostname(const char *name, Failure *failure);
bool identity_set_machine_id(const char *id, Failure *failure);

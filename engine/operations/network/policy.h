/* The engine's part in policies: checking, inheriting and recording them. */
#pragma once

#include "engine/engine-private.h"

/* Whether it parses, and its secrets have been set. */
bool policy_check_added(Engine *engine, const Record__Policy *added, GError **error);

/* The policy of a new VM. If `source` is a snapshot, which may be a draft, it inherits that one's
 * as it stands now. */
Policy *policy_inherit(Engine *engine, const Record__Entry *source, const PolicyOptions *options,
                       GError **error);

/* Puts the VM's whole policy in its audit record. A closed one is left out if the VM `is_new`. */
void policy_note(Vm *vm, bool is_new);

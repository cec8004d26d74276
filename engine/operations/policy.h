/* The engine's part in policies: checking, inheriting and recording them. */
#pragma once

#include "engine/engine-private.h"

/* Whether it parses, and its secrets have been set. */
bool policy_check_added(Engine *engine, const Record__Policy *added, GError **error);

/* The policy of a new VM whose source had `inherited`, which may be NULL. */
Policy *policy_inherit(const Record__Policy *inherited, const PolicyOptions *options,
                       GError **error);

/* Puts the VM's whole policy in its audit record. A closed one is left out if the VM `is_new`. */
void policy_note(Vm *vm, bool is_new);

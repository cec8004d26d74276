/* VMs' network policies: changing, checking, inheriting and recording them. The rules at the top of
 * engine.h apply. */
#pragma once

#include "cow-store/base/task.h"
#include "engine/network/rules/policy.h"
#include "engine/network/secrets/vault.h"
#include "snapshot/entry.h"

typedef struct Engine Engine;
typedef struct Vm Vm;

typedef struct {
    Record__Policy added; /* to the source's */
    bool no_network;      /* leaves out the source's rules and secrets */
} PolicyOptions;

/* `revoke` ends with NULL. */
Entry *engine_change_policy(Engine *engine, const char *reference, const char *const *revoke,
                            const Record__Policy *added, Task *task, GError **error);

/* The secrets that policies name. It lasts as long as the engine. */
Vault *engine_vault(Engine *engine);

/* Whether it parses, and its secrets have been set. */
bool policy_check_added(Engine *engine, const Record__Policy *added, GError **error);

/* The policy of a new VM. If `source` is a snapshot, which may be a draft, it inherits that one's
 * as it stands now. */
Policy *policy_inherit(Engine *engine, const Record__Entry *source, const PolicyOptions *options,
                       GError **error);

/* Puts the VM's whole policy in its audit record. A closed one is left out if the VM `is_new`. */
void policy_note(Vm *vm, bool is_new);

/* The rules and bindings that have been taken from VMs, and what that leaves to their snapshots. A
 * clause is a rule or a binding; the two never read alike. No I/O or lock. */
#pragma once

#include "snapshot/entry.h"

enum {
    FIRST_POLICY_REVISION = 1,
};

/* Whether it has that clause. `policy` may be NULL. */
bool policy_record_has(const Record__Policy *policy, const char *clause);

/* The id of the VM whose revocations apply to the snapshot. */
const char *snapshot_policy_owner(const Record__Snapshot *snapshot);

typedef bool (*ClauseTest)(const Record__Entry *snapshot, const char *clause, void *data);

/* The snapshot's policy, which it must have, with only the clauses that `keeps` accepts. It borrows
 * the strings. Free with g_free(). */
Record__Policy *snapshot_filter_policy(const Record__Entry *snapshot, ClauseTest keeps, void *data);

typedef struct Revocations Revocations;

Revocations *revocations_new(void);
void revocations_free(Revocations *revocations);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Revocations, revocations_free)

/* Adds the clauses that a VM had `before` and lacks `after`. Returns whether there are any. */
bool revocations_add(Revocations *revocations, const Record__Entry *before,
                     const Record__Entry *after);

/* Moves all of `later` into `revocations`. */
void revocations_merge(Revocations *revocations, Revocations *later);

/* The policy that is left to an entry, as from snapshot_filter_policy(). NULL unless it is a
 * snapshot with a policy that is older than one of the revocations. */
Record__Policy *revocations_apply(Revocations *revocations, const Record__Entry *entry);

/* Each change of a VM's policy raises its revision, and a snapshot copies the revision with the
 * policy. So a snapshot loses a clause if its VM lost that at a later revision, and one that was
 * taken after the clause was granted again keeps it. */
#include "snapshot/revocation.h"

struct Revocations {
    GHashTable *latest; /* a VM's id -> the revision of its latest revocation */
    GHashTable *lost;   /* from lost_key() -> the revision at which it last lost that clause */
};

bool policy_record_has(const Record__Policy *policy, const char *clause)
{
    for (size_t i = 0; policy && i < policy->n_allow; i++)
        if (g_str_equal(policy->allow[i], clause))
            return true;
    for (size_t i = 0; policy && i < policy->n_secrets; i++)
        if (g_str_equal(policy->secrets[i], clause))
            return true;
    return false;
}

const char *snapshot_policy_owner(const Record__Snapshot *snapshot)
{
    const Record__Policy *policy = snapshot->policy;
    return policy && *policy->owner_vm_id ? policy->owner_vm_id : snapshot->vm_id;
}

Record__Policy *snapshot_filter_policy(const Record__Entry *snapshot, ClauseTest keeps, void *data)
{
    const Record__Policy *whole = snapshot->snapshot->policy;
    struct {
        Record__Policy policy;
        char *clauses[];
    } *block = g_malloc(sizeof *block + (whole->n_allow + whole->n_secrets) * sizeof(char *));
    Record__Policy *kept = &block->policy;
    *kept = *whole;
    kept->allow = block->clauses;
    kept->secrets = block->clauses + whole->n_allow;
    kept->n_allow = kept->n_secrets = 0;
    for (size_t i = 0; i < whole->n_allow; i++)
        if (keeps(snapshot, whole->allow[i], data))
            kept->allow[kept->n_allow++] = whole->allow[i];
    for (size_t i = 0; i < whole->n_secrets; i++)
        if (keeps(snapshot, whole->secrets[i], data))
            kept->secrets[kept->n_secrets++] = whole->secrets[i];
    return kept;
}

Revocations *revocations_new(void)
{
    Revocations *revocations = g_new(Revocations, 1);
    revocations->latest = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    revocations->lost = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return revocations;
}

void revocations_free(Revocations *revocations)
{
    g_hash_table_unref(revocations->latest);
    g_hash_table_unref(revocations->lost);
    g_free(revocations);
}

static char *lost_key(const char *vm_id, const char *clause)
{
    return g_strconcat(vm_id, " ", clause, NULL);
}

static bool add_lost(Revocations *revocations, char **clauses, size_t count,
                     const Record__Entry *after)
{
    const Record__Policy *policy = after->vm->policy;
    void *revision = GUINT_TO_POINTER(policy ? policy->revision : 0);
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        if (policy_record_has(policy, clauses[i]))
            continue;
        g_hash_table_insert(revocations->lost, lost_key(after->id, clauses[i]), revision);
        g_hash_table_insert(revocations->latest, g_strdup(after->id), revision);
        any = true;
    }
    return any;
}

bool revocations_add(Revocations *revocations, const Record__Entry *before,
                     const Record__Entry *after)
{
    const Record__Policy *had = before->vm->policy;
    const Record__Policy *has = after->vm->policy;
    if (!had || (has && has->revision == had->revision))
        return false;
    bool lost_rules = add_lost(revocations, had->allow, had->n_allow, after);
    bool lost_secrets = add_lost(revocations, had->secrets, had->n_secrets, after);
    return lost_rules || lost_secrets;
}

static gboolean move_to(void *key, void *revision, void *table)
{
    g_hash_table_insert(table, key, revision);
    return true;
}

void revocations_merge(Revocations *revocations, Revocations *later)
{
    g_hash_table_foreach_steal(later->latest, move_to, revocations->latest);
    g_hash_table_foreach_steal(later->lost, move_to, revocations->lost);
}

static bool is_unrevoked(const Record__Entry *entry, const char *clause, void *data)
{
    const Revocations *revocations = data;
    g_autofree char *key = lost_key(snapshot_policy_owner(entry->snapshot), clause);
    return GPOINTER_TO_UINT(g_hash_table_lookup(revocations->lost, key)) <=
           entry->snapshot->policy->revision;
}

Record__Policy *revocations_apply(Revocations *revocations, const Record__Entry *entry)
{
    if (entry_kind(entry) != KIND_SNAPSHOT || !entry->snapshot->policy)
        return NULL;
    const char *owner = snapshot_policy_owner(entry->snapshot);
    uint32_t latest = GPOINTER_TO_UINT(g_hash_table_lookup(revocations->latest, owner));
    if (latest <= entry->snapshot->policy->revision)
        return NULL;
    Record__Policy *policy = snapshot_filter_policy(entry, is_unrevoked, revocations);
    policy->revision = latest;
    return policy;
}

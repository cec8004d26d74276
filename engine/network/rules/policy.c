#include "engine/network/rules/policy-private.h"
#include "engine/network/secrets/vault.h"
#include "snapshot/revocation.h"

enum {
    CLAUSE_LIMIT = 4096
};

typedef Clause *(*ClauseParseFunc)(const char *text, GError **error);

static void clause_free(void *data)
{
    Clause *clause = data;
    g_free(clause->text);
    g_free(clause->secret);
    g_free(clause);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Clause, clause_free)

static Clause *allowance_parse(const char *text, GError **error)
{
    g_autoptr(Clause) clause = g_new0(Clause, 1);
    if (!rule_parse(text, &clause->rule, error))
        return NULL;
    clause->text = rule_format(&clause->rule);
    return g_steal_pointer(&clause);
}

static Clause *binding_parse(const char *text, GError **error)
{
    const char *at = strchr(text, '@');
    if (!at) {
        fail(error, TINE_ERROR_INVALID, "give NAME@HOST, as in TOKEN@api.example.com");
        return NULL;
    }
    g_autoptr(Clause) clause = g_new0(Clause, 1);
    const Rule *rule = &clause->rule;
    clause->secret = g_strndup(text, at - text);
    if (!secret_check_name(clause->secret, error) || !rule_parse(at + 1, &clause->rule, error))
        return NULL;
    if (rule->kind != RULE_NAME && rule->range.bits != ADDRESS_BITS) {
        fail(error, TINE_ERROR_INVALID, "a secret goes to one exact name or address");
        return NULL;
    }
    g_autofree char *host = rule_format(rule);
    clause->text = g_strconcat(clause->secret, "@", host, NULL);
    return g_steal_pointer(&clause);
}

static gboolean clause_equal(const void *one, const void *other)
{
    return g_str_equal(((const Clause *)one)->text, ((const Clause *)other)->text);
}

static bool clauses_add(GPtrArray *clauses, char **texts, size_t count, ClauseParseFunc parse,
                        const char *noun, GError **error)
{
    for (size_t i = 0; i < count; i++) {
        g_autoptr(Clause) clause = parse(texts[i], error);
        if (!clause) {
            g_autofree char *shown = g_strescape(texts[i], NULL);
            return fail_context(error, "'%.300s' is not a valid %s", shown, noun);
        }
        if (!g_ptr_array_find_with_equal_func(clauses, clause, clause_equal, NULL))
            g_ptr_array_add(clauses, g_steal_pointer(&clause));
        if (clauses->len > CLAUSE_LIMIT)
            return fail(error, TINE_ERROR_INVALID, "a policy holds at most %d %ss", CLAUSE_LIMIT,
                        noun);
    }
    return true;
}

static bool policy_add(Policy *policy, const Record__Policy *record, GError **error)
{
    if (!record)
        return true;
    policy->record.pcap |= record->pcap;
    return clauses_add(policy->allowed, record->allow, record->n_allow, allowance_parse, "rule",
                       error) &&
           clauses_add(policy->secrets, record->secrets, record->n_secrets, binding_parse, "secret",
                       error);
}

/* Removes the clause that is spelled `text`, or all that bind a secret of that name. */
static bool clauses_remove(GPtrArray *clauses, const char *text)
{
    unsigned before = clauses->len;
    for (unsigned i = before; i-- > 0;) {
        const Clause *clause = clauses->pdata[i];
        if (g_str_equal(clause->text, text) || g_strcmp0(clause->secret, text) == 0)
            g_ptr_array_remove_index(clauses, i);
    }
    return clauses->len < before;
}

static bool policy_revoke(Policy *policy, const char *text, GError **error)
{
    if (g_str_equal(text, "pcap") && policy->record.pcap) {
        policy->record.pcap = false;
        return true;
    }
    if (clauses_remove(policy->secrets, text))
        return true;

    bool binds = strchr(text, '@');
    g_autofree char *shown = g_strescape(text, NULL);
    g_autoptr(Clause) clause = binds ? binding_parse(text, error) : allowance_parse(text, error);
    if (!clause)
        return fail_context(error, "cannot revoke '%.300s'", shown);
    return clauses_remove(binds ? policy->secrets : policy->allowed, clause->text) ||
           fail(error, TINE_ERROR_NOT_FOUND, "cannot revoke '%s': the policy does not have it",
                shown);
}

static char **clauses_list(const GPtrArray *clauses, size_t *count)
{
    char **texts = g_new0(char *, clauses->len + 1);
    for (*count = 0; *count < clauses->len; ++*count)
        texts[*count] = ((Clause *)clauses->pdata[*count])->text;
    return texts;
}

static void policy_seal(Policy *policy)
{
    policy->record.allow = clauses_list(policy->allowed, &policy->record.n_allow);
    policy->record.secrets = clauses_list(policy->secrets, &policy->record.n_secrets);
    for (unsigned i = 0; i < policy->secrets->len; i++) {
        char *name = ((Clause *)policy->secrets->pdata[i])->secret;
        if (!g_ptr_array_find_with_equal_func(policy->secret_names, name, g_str_equal, NULL))
            g_ptr_array_add(policy->secret_names, name);
    }
    g_ptr_array_add(policy->secret_names, NULL);
}

Policy *policy_new(const Record__Policy *base, const char *const *revoke,
                   const Record__Policy *added, GError **error)
{
    g_autoptr(Policy) policy = g_atomic_rc_box_new0(Policy);
    policy->allowed = g_ptr_array_new_with_free_func(clause_free);
    policy->secrets = g_ptr_array_new_with_free_func(clause_free);
    policy->secret_names = g_ptr_array_new();
    record__policy__init(&policy->record);
    policy->record.revision = FIRST_POLICY_REVISION;

    if (!policy_add(policy, base, error))
        return NULL;
    for (; revoke && *revoke; revoke++) {
        if (!policy_revoke(policy, *revoke, error))
            return NULL;
    }
    if (!policy_add(policy, added, error))
        return NULL;
    policy_seal(policy);
    return g_steal_pointer(&policy);
}

Policy *policy_ref(Policy *policy)
{
    return g_atomic_rc_box_acquire(policy);
}

static void policy_clear(void *data)
{
    Policy *policy = data;
    g_free(policy->record.allow);
    g_free(policy->record.secrets);
    g_ptr_array_unref(policy->secret_names);
    g_ptr_array_unref(policy->secrets);
    g_ptr_array_unref(policy->allowed);
}

void policy_unref(Policy *policy)
{
    g_atomic_rc_box_release_full(policy, policy_clear);
}

const Record__Policy *policy_record(const Policy *policy)
{
    return &policy->record;
}

const char *const *policy_secret_names(const Policy *policy)
{
    return (const char *const *)policy->secret_names->pdata;
}

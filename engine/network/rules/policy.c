#include "engine/network/rules/policy.h"

#include "cow-store/base/text.h"
#include "engine/network/rules/verdict.h"
#include "engine/network/secrets/interceptor.h"
#include "snapshot/revocation.h"

enum {
    CLAUSE_LIMIT = 4096,
    SHOWN_BYTES_MAX = 400, /* of a clause in an error; more than a valid one has */
};

typedef struct {
    char *text;   /* canonical */
    char *secret; /* NULL unless this binds a secret to the host in `rule` */
    Rule rule;
} Clause;

struct Policy {
    GPtrArray *allowed; /* of Clause */
    GPtrArray *secrets; /* of Clause */
    GPtrArray *secret_names;
    Record__Policy record;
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

static Clause *allow_rule_parse(const char *text, GError **error)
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
                        const char *noun, bool is_new, GError **error)
{
    for (size_t i = 0; i < count; i++) {
        g_autoptr(Clause) clause = parse(texts[i], error);
        if (!clause || (is_new && !rule_check_can_match(&clause->rule, error))) {
            g_autofree char *shown = text_escape(texts[i], strnlen(texts[i], SHOWN_BYTES_MAX));
            return fail_context(error, "'%s' is not a valid %s", shown, noun);
        }
        if (!g_ptr_array_find_with_equal_func(clauses, clause, clause_equal, NULL))
            g_ptr_array_add(clauses, g_steal_pointer(&clause));
        if (clauses->len > CLAUSE_LIMIT)
            return fail(error, TINE_ERROR_INVALID, "a policy holds at most %d %ss", CLAUSE_LIMIT,
                        noun);
    }
    return true;
}

/* A stored policy may hold rules that can never match, and must still load. */
static bool policy_add(Policy *policy, const Record__Policy *record, bool is_new, GError **error)
{
    if (!record)
        return true;
    policy->record.pcap |= record->pcap;
    return clauses_add(policy->allowed, record->allow, record->n_allow, allow_rule_parse, "rule",
                       is_new, error) &&
           clauses_add(policy->secrets, record->secrets, record->n_secrets, binding_parse, "secret",
                       is_new, error);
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
    g_autofree char *shown = text_escape(text, strnlen(text, SHOWN_BYTES_MAX));
    g_autoptr(Clause) clause = binds ? binding_parse(text, error) : allow_rule_parse(text, error);
    if (!clause)
        return fail_context(error, "cannot revoke '%s'", shown);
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

static void policy_fill_record(Policy *policy)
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

    if (!policy_add(policy, base, false, error))
        return NULL;
    for (; revoke && *revoke; revoke++) {
        if (!policy_revoke(policy, *revoke, error))
            return NULL;
    }
    if (!policy_add(policy, added, true, error))
        return NULL;
    policy_fill_record(policy);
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

/* Verdicts. A connection by name must pass two tests. A rule must match the name, and the address
 * that it leads to must be public or opened by a rule of its own. So whoever controls a name's DNS
 * records cannot steer a guest into the host's networks. */

/* For a look-up or a ping, which a rule allows whatever port it has. */
enum {
    SOME_PORT = 0
};

typedef bool (*RuleMatchFunc)(const Rule *rule, const Target *target);

static bool rule_has_port(const Rule *rule, uint16_t port)
{
    return rule->port == 0 || port == SOME_PORT || rule->port == port;
}

static bool is_host_loopback(const Address *address)
{
    const Address v4 = address_from_v4(INADDR_LOOPBACK);
    return IN6_ARE_ADDR_EQUAL(address, &v4) || IN6_IS_ADDR_LOOPBACK(address);
}

static bool is_public(const Target *target)
{
    return !target->is_own && !address_find_closed_range(target->address);
}

static bool rule_matches_address(const Rule *rule, const Target *target)
{
    if (rule->kind == RULE_PUBLIC)
        return is_public(target);
    if (rule->kind != RULE_RANGE)
        return g_str_equal(rule->name, HOST_NAME) && is_host_loopback(target->address);
    if (!range_contains(&rule->range, target->address))
        return false;

    /* A wider range, such as 0.0.0.0/0, does not name what it happens to include. */
    const Range *closed = address_find_closed_range(target->address);
    if (closed)
        return rule->range.bits >= closed->bits;
    return !target->is_own || rule->range.bits == ADDRESS_BITS;
}

static bool rule_matches_name(const Rule *rule, const Target *target)
{
    if (g_str_equal(target->name, HOST_NAME)) {
        const Address v4 = address_from_v4(INADDR_LOOPBACK);
        return rule_matches_address(rule, &(Target){.address = &v4}) ||
               rule_matches_address(rule, &(Target){.address = &in6addr_loopback});
    }
    if (rule->kind == RULE_WILDCARD)
        return g_str_has_suffix(target->name, rule->name);
    if (rule->kind == RULE_PUBLIC)
        return !target->proxy_resolves || !host_name_is_local(target->name);
    return g_str_equal(rule->name, target->name);
}

static Verdict policy_search(const Policy *policy, RuleMatchFunc matches, const Target *target)
{
    Verdict verdict = {0};
    for (unsigned i = 0; i < policy->allowed->len && !verdict.allowed; i++) {
        const Clause *clause = policy->allowed->pdata[i];
        verdict.allowed =
            rule_has_port(&clause->rule, target->port) && matches(&clause->rule, target);
        if (verdict.allowed)
            g_strlcpy(verdict.rule, clause->text, sizeof verdict.rule);
    }
    return verdict;
}

static Verdict deny_for_lack_of(const Rule *rule)
{
    Verdict verdict = {0};
    g_autofree char *text = rule_format(rule);
    g_strlcpy(verdict.rule, text, sizeof verdict.rule);
    return verdict;
}

static Verdict judge_name(const Policy *policy, const Target *target)
{
    /* A host called "public" has no rule of its own, and must not pass that one off as such. */
    if (!host_name_is_valid(target->name) || g_str_equal(target->name, "public"))
        return (Verdict){0};
    Verdict verdict = policy_search(policy, rule_matches_name, target);
    if (verdict.allowed)
        return verdict;
    Rule wanted = {.kind = RULE_NAME, .port = target->port};
    g_strlcpy(wanted.name, target->name, sizeof wanted.name);
    return deny_for_lack_of(&wanted);
}

static Verdict judge_address(const Policy *policy, const Target *target)
{
    if (!address_is_unicast(target->address))
        return (Verdict){0};
    Verdict verdict = policy_search(policy, rule_matches_address, target);
    if (verdict.allowed)
        return verdict;
    if (is_host_loopback(target->address))
        return deny_for_lack_of(
            &(Rule){.kind = RULE_NAME, .name = HOST_NAME, .port = target->port});
    Rule wanted = {
        .kind = RULE_RANGE, .range = {*target->address, ADDRESS_BITS}, .port = target->port};
    /* A name has led to an address that means something else in a guest. */
    if (!rule_check_can_match(&wanted, NULL))
        wanted.range = range_around(target->address, ADDRESS_BITS - 8);
    return deny_for_lack_of(&wanted);
}

Verdict policy_judge_lookup(const Policy *policy, const char *name)
{
    return judge_name(policy, &(Target){.name = name, .port = SOME_PORT});
}

Verdict policy_judge_connection(const Policy *policy, const Target *target)
{
    if (!target->name)
        return judge_address(policy, target);

    Verdict by_name = judge_name(policy, target);
    if (!by_name.allowed || !target->address || is_public(target))
        return by_name;
    Verdict by_address = judge_address(policy, target);
    return by_address.allowed ? by_name : by_address;
}

static bool binding_matches(const Rule *rule, const Target *target)
{
    if (target->name)
        return g_str_equal(rule->name, target->name);
    return rule->kind == RULE_RANGE && range_contains(&rule->range, target->address);
}

static bool binding_matches_without_tls(const Rule *rule, const Target *target)
{
    return rule->port != 0 && rule->port != HTTPS_PORT && binding_matches(rule, target);
}

static GStrv find_secrets(const Policy *policy, const Target *target, RuleMatchFunc matches)
{
    GPtrArray *names = g_ptr_array_new();
    for (unsigned i = 0; i < policy->secrets->len; i++) {
        const Clause *clause = policy->secrets->pdata[i];
        if (rule_has_port(&clause->rule, target->port) && matches(&clause->rule, target) &&
            !g_ptr_array_find_with_equal_func(names, clause->secret, g_str_equal, NULL))
            g_ptr_array_add(names, g_strdup(clause->secret));
    }
    g_ptr_array_add(names, NULL);
    return (GStrv)g_ptr_array_free(names, false);
}

GStrv policy_find_secrets(const Policy *policy, const Target *target)
{
    return find_secrets(policy, target, binding_matches);
}

GStrv policy_find_secrets_without_tls(const Policy *policy, const Target *target)
{
    return find_secrets(policy, target, binding_matches_without_tls);
}

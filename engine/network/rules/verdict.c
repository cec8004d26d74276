/* A connection by name passes two tests. A rule must match the name, and the address that it leads
 * to must be public or opened by a rule of its own. So whoever controls a name's DNS records cannot
 * steer a guest into the host's networks. */
#include "engine/network/rules/verdict.h"

#include "engine/network/rules/policy-private.h"
#include "engine/network/secrets/interceptor.h"

/* For a look-up, which a rule allows whatever port it has. */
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
    return rule->kind == RULE_PUBLIC || g_str_equal(rule->name, target->name);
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

static Verdict deny_for_want_of(const Rule *rule)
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
    return deny_for_want_of(&wanted);
}

static Verdict judge_address(const Policy *policy, const Target *target)
{
    if (!address_is_unicast(target->address))
        return (Verdict){0};
    Verdict verdict = policy_search(policy, rule_matches_address, target);
    if (verdict.allowed)
        return verdict;
    if (is_host_loopback(target->address))
        return deny_for_want_of(
            &(Rule){.kind = RULE_NAME, .name = HOST_NAME, .port = target->port});
    return deny_for_want_of(&(Rule){
        .kind = RULE_RANGE, .range = {*target->address, ADDRESS_BITS}, .port = target->port});
}

Verdict policy_judge_lookup(const Policy *policy, const char *name)
{
    return judge_name(policy, &(Target){.name = name, .port = SOME_PORT});
}

Verdict policy_judge_connection(const Policy *policy, const Target *target)
{
    if (target->port == 0)
        return (Verdict){0};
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

/* What a Policy says of a look-up or a connection. policy.c implements it. No I/O. */
#pragma once

#include "engine/network/rules/policy.h"
#include "engine/network/rules/rule.h"

typedef struct {
    bool allowed;
    /* The rule that allows it or, if it is denied, one that would. Empty if none can. */
    char rule[NAME_LENGTH_LIMIT + sizeof ":65535"];
} Verdict;

/* Where a connection is going. */
typedef struct {
    const char *name;       /* that the guest looked up; NULL if it gave an address */
    const Address *address; /* the real one; NULL while a name has not been resolved */
    bool is_own;            /* the address is on one of the host's interfaces */
    uint16_t port;          /* 0 for a ping, which a rule allows whatever port it has */
    bool proxy_resolves;    /* the host cannot resolve the name, so its address stays unknown */
} Target;

/* `name` may be any text. */
Verdict policy_judge_lookup(const Policy *policy, const char *name);

/* Without an address, "allowed" means only that the name may be resolved and judged again. */
Verdict policy_judge_connection(const Policy *policy, const Target *target);

/* The secrets bound to the target's name or, if it has none, its address. Free with g_strfreev().
 */
GStrv policy_find_secrets(const Policy *policy, const Target *target);

/* Those of them that may go there without TLS, since their bindings name the port. */
GStrv policy_find_secrets_without_tls(const Policy *policy, const Target *target);

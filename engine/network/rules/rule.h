/* The spelling of one `--allow` rule, or of the host of a secret. No I/O. */
#pragma once

#include "cow-store/base/error.h"
#include "engine/network/rules/address.h"

/* The name of the host's loopback. */
#define HOST_NAME "host.tine.internal"

enum {
    NAME_LENGTH_LIMIT = 253
};

typedef enum {
    RULE_NAME,
    RULE_WILDCARD,
    RULE_RANGE, /* or one address */
    RULE_PUBLIC,
} RuleKind;

typedef struct {
    RuleKind kind;
    char name[NAME_LENGTH_LIMIT + 1]; /* for a wildcard, what follows the star: ".example.com" */
    Range range;
    uint16_t port; /* 0 for any */
} Rule;

/* Fails with TINE_ERROR_INVALID, and a reason that does not repeat `text`. */
bool rule_parse(const char *text, Rule *rule, GError **error);

/* Fails with TINE_ERROR_INVALID, and what to write instead, if no connection could ever match. */
bool rule_check_can_match(const Rule *rule, GError **error);

/* The canonical spelling. Free with g_free(). */
char *rule_format(const Rule *rule);

/* Whether it is a host name in canonical form: lower case, no final dot, and not a number. */
bool host_name_is_valid(const char *name);

/* Whether `name` is `zone`, or lies under it. A dot at the start of `name` is ignored. */
bool host_name_is_in(const char *name, const char *zone);

/* Whether it has one label, or a top-level domain that is reserved for private networks. */
bool host_name_is_local(const char *name);

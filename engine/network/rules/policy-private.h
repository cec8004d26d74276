/* A policy's rules in parsed form, for verdict.c. */
#pragma once

#include "engine/network/policy.h"
#include "engine/network/rules/rule.h"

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

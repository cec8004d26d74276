/* What a mistyped word may have meant. */
#pragma once

#include <stddef.h>

/* Start with `{.typed = word}`, and offer each candidate. */
typedef struct {
    const char *typed;
    const char *nearest; /* NULL while none is near enough */
    size_t distance;
} Suggestion;

/* The first of equally near candidates wins. `candidate` must outlive the suggestion. */
void suggestion_consider(Suggestion *suggestion, const char *candidate);

/* What a mistyped word may have meant. */
#pragma once

#include <stddef.h>

/* Start with `{.typed = word}`, and offer each candidate. */
typedef struct {
    const char *typed;
    const char *nearest; /* NULL while none is near enough */
    size_t distance;
} Guess;

/* Of candidates that are as near, the first counts. It must outlive the guess. */
void guess_consider(Guess *guess, const char *candidate);

/* How a run ended, which is what a replay must repeat. No I/O. */
#pragma once

#include "engine/operations/replay/transcript.h"
#include "snapshot/content.h"

typedef struct {
    uint64_t instructions;
    Summary summary;
    Content content; /* only its memory and disk */
} Outcome;

/* The record borrows from `outcome`. */
Record__Outcome outcome_to_record(const Outcome *outcome);

/* Such as "output, memory", or NULL if there is none. Free with g_free(). */
char *outcome_list_differences(const Record__Outcome *one, const Record__Outcome *other);

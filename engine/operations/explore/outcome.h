/* What became of a branch, and how branches rank. No I/O. */
#pragma once

#include "snapshot/entry.h"

typedef enum {
    OUTCOME_CANCELLED, /* it was cut short, or never began, because another had passed */
    OUTCOME_PASSED,
    OUTCOME_FAILED,
    OUTCOME_TIMED_OUT,
    OUTCOME_ERROR, /* a command could not be run to its end */
} OutcomeStatus;

typedef struct {
    uint32_t number; /* from 1 */
    OutcomeStatus status;
    int exit_status; /* of the attempt, or -1 if it did not end */
    bool has_score;
    double score;
    uint64_t elapsed_ms; /* of its commands */
    GByteArray *output;  /* the end of it */
    uint64_t dropped_bytes;
    char *detail; /* why it has no score, or what the error was; may be NULL */
    Entry *end;   /* its state afterwards, if that is kept */
} Outcome;

Outcome *outcome_new(uint32_t number);
void outcome_free(void *data);

/* Keeps the last `limit` bytes. */
void outcome_add_output(Outcome *outcome, const uint8_t *bytes, size_t size, size_t limit);

/* Takes the score from the last line of `printed` that is not blank, if that is a finite number. */
bool outcome_read_score(Outcome *outcome, const char *printed, size_t size);

/* For g_ptr_array_sort(), the best first: passes, then the higher score, then the shorter time.
 * Those that did not run to their end come last. */
int outcome_compare(const void *first, const void *second);

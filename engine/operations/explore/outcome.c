#include "engine/operations/explore/outcome.h"

#include <math.h>
#include <string.h>

#define ORDER(first, second) (((first) > (second)) - ((first) < (second)))

Outcome *outcome_new(uint32_t number)
{
    Outcome outcome = {.number = number, .exit_status = -1, .output = g_byte_array_new()};
    return g_memdup2(&outcome, sizeof outcome);
}

void outcome_free(void *data)
{
    Outcome *outcome = data;
    g_clear_pointer(&outcome->end, entry_unref);
    g_byte_array_unref(outcome->output);
    g_free(outcome->detail);
    g_free(outcome);
}

void outcome_add_output(Outcome *outcome, const uint8_t *bytes, size_t size, size_t limit)
{
    g_byte_array_append(outcome->output, bytes, size);
    if (outcome->output->len <= limit)
        return;
    outcome->dropped_bytes += outcome->output->len - limit;
    g_byte_array_remove_range(outcome->output, 0, outcome->output->len - limit);
}

bool outcome_read_score(Outcome *outcome, const char *printed, size_t size)
{
    while (size > 0 && g_ascii_isspace(printed[size - 1]))
        size--;
    if (size == 0)
        return false;
    const char *newline = memrchr(printed, '\n', size);
    size_t start = newline ? (size_t)(newline + 1 - printed) : 0;
    g_autofree char *line = g_strndup(printed + start, size - start);
    char *end;
    double score = g_ascii_strtod(line, &end);
    outcome->has_score = end == line + (size - start) && isfinite(score);
    outcome->score = outcome->has_score ? score : 0;
    return outcome->has_score;
}

static int status_rank(const Outcome *outcome)
{
    return outcome->status == OUTCOME_CANCELLED ? INT_MAX : (int)outcome->status;
}

int outcome_compare(const void *first, const void *second)
{
    const Outcome *one = *(Outcome *const *)first;
    const Outcome *other = *(Outcome *const *)second;
    const int orders[] = {
        ORDER(status_rank(one), status_rank(other)),
        ORDER(other->has_score, one->has_score),
        ORDER(other->score, one->score),
        ORDER(one->elapsed_ms, other->elapsed_ms),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(orders); i++)
        if (orders[i] != 0)
            return orders[i];
    return ORDER(one->number, other->number);
}

#include "grpc-api/clients/cli/arguments/spelling.h"

#include <glib.h>
#include <string.h>

enum {
    LONGEST_WORD = 32
};

/* The letters to add, drop, change or swap with a neighbour to turn one word into the other. */
static size_t edit_distance(const char *one, const char *other)
{
    size_t rows = strnlen(one, LONGEST_WORD);
    size_t columns = strnlen(other, LONGEST_WORD);
    size_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {0};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t changed = cost[i - 1][j - 1] + (one[i - 1] != other[j - 1]);
            cost[i][j] = MIN(changed, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && one[i - 1] == other[j - 2] && one[i - 2] == other[j - 1])
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[rows][columns];
}

void suggestion_consider(Suggestion *suggestion, const char *candidate)
{
    const char *typed = suggestion->typed;
    size_t distance =
        *typed && g_str_has_prefix(candidate, typed) ? 1 : edit_distance(typed, candidate);
    size_t tolerated = strlen(typed) > 4 ? 2 : 1;
    if (distance <= tolerated && (!suggestion->nearest || distance < suggestion->distance)) {
        suggestion->nearest = candidate;
        suggestion->distance = distance;
    }
}

/* The names of entries. A VM's name is also its hostname. Free results with g_free(). */
#pragma once

#include "snapshot/entry.h"

#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_."

bool name_check(const char *name, GError **error);

/* `stem`, a hyphen and `suffix`, with the stem shortened if the whole would be too long. */
char *name_join(const char *stem, const char *suffix);

/* The N of a name that name_join() would make from `stem` and N, or else 0. */
uint64_t name_number(const char *name, const char *stem);

/* Any text from a client, in quotes, fit to stand in a message of one line. */
char *name_quote(const char *text);

/* Takes a leading `vm/`, `snapshot/`, `image/` or `recording/` off `*reference`, and returns the
 * kinds that the reference can then mean. */
Kind reference_take_kind(const char **reference);

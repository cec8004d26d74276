/* The table of verbs: going through it, and finding one. */
#pragma once

#include "grpc-api/clients/cli/invocation.h"

/* In the order of help. NULL after the last. */
const Command *commands_get(size_t index);

/* That of the section of help which this verb opens, or NULL. */
const char *commands_get_heading(size_t index);

/* The verb that `words` begin with, and in `*used` how many of them name it. An error suggests what
 * may have been meant. */
const Command *commands_find(char **words, size_t *used, GError **error);

/* Whether `word` is the first of a verb's two, as "proc" is. */
bool commands_has_group(const char *word);
bool command_is_in_group(const Command *command, const char *group);

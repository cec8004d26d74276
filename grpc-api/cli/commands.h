/* The table of verbs: finding one, and explaining them. */
#pragma once

#include <stdio.h>

#include "grpc-api/cli/invocation.h"

/* The verb that `words` begin with, and in `*used` how many of them name it. An error suggests what
 * may have been meant. */
const Command *commands_find(char **words, size_t *used, GError **error);

/* Whether `word` is the first of a verb's two, as "proc" is. */
bool commands_has_group(const char *word);

/* All verbs, or if `group` is not NULL those that begin with it. */
void commands_print_help(FILE *stream, const char *group);

void command_print_help(const Command *command);

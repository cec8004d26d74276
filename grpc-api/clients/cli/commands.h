/* The table of verbs, and the help that is made from it. The man pages use the same text. */
#pragma once

#include <stdio.h>

#include "grpc-api/clients/cli/arguments/invocation.h"

/* In the order of help. NULL after the last. */
const Command *commands_get(size_t index);

/* The heading in `tine help` above this verb, or NULL if it does not begin a section. */
const char *commands_get_heading(size_t index);

/* The verb that `words` begin with, and in `*used` how many of them name it. An error suggests what
 * may have been meant. */
const Command *commands_find(char **words, size_t *used, GError **error);

/* Whether `word` is the first of a verb's two, as "proc" is. */
bool commands_has_group(const char *word);
bool command_is_in_group(const Command *command, const char *group);

#define HELP_SYNOPSIS "VERB [OPTIONS] [ARGUMENTS]"
#define HELP_SUMMARY "Snapshots, suspends, resumes and forks Linux VMs"
#define HELP_NOTES \
    "'tine help VERB' shows a verb's options and an example; 'tine --version' the version.\n" \
    "A REF is a name, an id or the start of an id. TINE_HOME says where all state is kept."

/* All verbs, or if `group` is not NULL those that begin with it. */
void help_print_verbs(FILE *stream, const char *group);

void help_print_command(const Command *command);

/* "[OPTIONS] VM PORT". Free with g_free(). */
char *help_synopsis(const Command *command);

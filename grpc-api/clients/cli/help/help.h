/* What `tine help` prints. The man pages are made of the same words. */
#pragma once

#include <stdio.h>

#include "grpc-api/clients/cli/invocation.h"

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

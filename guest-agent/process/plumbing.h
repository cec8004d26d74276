/* A process's stdin, stdout and stderr. The agent's ends do not block. */
#pragma once

#include "guest-agent/core/user.h"
#include "guest-agent/process/ledger.h"

typedef struct {
    char text[32];
} HomeName;

/* The name of one of a process's files in the agent's home. */
HomeName process_file_name(uint64_t id, const char *suffix);

/* Opens the agent's ends in `record`, and the child's in `child`. All start as -1, and are the
 * caller's to close. */
bool plumbing_open(uint64_t id, const Agent__Start *start, const User *user, Record *record,
                   int child[3], Failure *failure);

/* Opens again what can be, after an agent's descriptors were lost. */
void plumbing_reopen(Record *record);

/* Loop thread. Closes the agent's end of descriptor `index`, for good. */
void plumbing_close(uint64_t id, Record *record, int index);

void terminal_resize(int terminal, const Agent__TerminalSize *size);

/* Types the end-of-file character, unless input is waiting. It is typed at a program that reads
 * single keys only if `even_raw`. */
void terminal_type_end(int terminal, bool even_raw);

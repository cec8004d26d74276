/* A process's stdin, stdout and stderr. The agent's ends do not block. */
#pragma once

#include "guest-agent/core/user.h"
#include "guest-agent/process/records.h"

typedef struct {
    char text[32];
} FileName;

/* The name of one of a process's files in the agent's home. */
FileName process_file_name(uint64_t id, const char *suffix);

/* Opens the agent's ends in `record`, and the child's in `child`. All start as -1, and are the
 * caller's to close. */
bool stdio_open(uint64_t id, const Agent__Start *start, const User *user, ProcessRecord *record,
                int child[3], Failure *failure);

/* Reopens the named pipes, after the agent's descriptors were lost. Stdin and terminals cannot be.
 */
void stdio_reopen(ProcessRecord *record);

/* Loop thread. Closes the agent's end of descriptor `index`, for good. */
void stdio_close(uint64_t id, ProcessRecord *record, int index);

void terminal_resize(int terminal, const Agent__TerminalSize *size);

/* Sends the terminal's end-of-file character, unless input is waiting. A terminal in raw mode gets
 * it only with `even_raw`. */
void terminal_send_eof(int terminal, bool even_raw);

/* A record of each process, in a file that the agent and the keeper both map. The records are
 * consistent at every moment, so an agent can be killed at any time and the next one takes over.
 * The file's name and layout are part of HOME_FORMAT. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#include "guest-agent/wire/agent.pb-c.h"

enum {
    RECORDS_MAX = 1024,
};

typedef enum {
    INPUT_NONE,
    INPUT_OPEN,
    INPUT_CLOSED,
} InputState;

typedef struct {
    _Atomic uint64_t id; /* 0 where the record is free; set last */
    int64_t started_unix_ms;
    int64_t deadline_uptime_ms; /* or 0 */
    uint64_t output_end;
    int32_t pid;
    /* The agent's ends of stdin, stdout and stderr, or -1. A terminal is the second alone. */
    int32_t fds[3];
    int32_t wait_status; /* as from waitpid() */
    _Atomic uint8_t exited;
    uint8_t timed_out;
    uint8_t terminal;
    uint8_t input; /* an InputState */
    uint8_t spare[8];
} ProcessRecord;

_Static_assert(sizeof(ProcessRecord) == 64, "a record's layout is fixed");

/* Maps the file in the agent's home, and makes it if there is none. */
void records_open(void);

ProcessRecord *records_at(unsigned index);
uint64_t records_next_id(void);

/* A record that is not in use, or NULL. */
ProcessRecord *records_find_free(void);

/* Notes how a child ended, if it has a record. */
void records_note_exit(const siginfo_t *child);

/* For a keeper that inherits no descriptors. */
void records_forget_descriptors(void);

/* For a process that has exited: completes its record, and reaps it if it is the agent's child. */
void record_collect_status(ProcessRecord *record);

Agent__Exit record_describe_exit(const ProcessRecord *record);

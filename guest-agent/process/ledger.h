/* What the agent knows of its processes, in a file that it and the keeper both map. It is true at
 * every moment, so an agent can be killed at any, and the next takes over. The layout is part of
 * HOME_FORMAT. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    LEDGER_RECORDS = 1024,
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
} Record;

_Static_assert(sizeof(Record) == 64, "the ledger's layout is fixed");

/* In the agent's home. */
void ledger_open(void);

Record *ledger_record(unsigned index);
uint64_t ledger_next_id(void);

/* A record that is not in use, or NULL. */
Record *ledger_find_free(void);

/* Notes how a child ended, if it has a record. */
void ledger_note_exit(const siginfo_t *child);

/* For a keeper that inherits no descriptors. */
void ledger_forget_descriptors(void);

/* One process that Exec started: its output, its timeout and its end. Loop thread only. */
#pragma once

#include "guest-agent/core/loop.h"
#include "guest-agent/process/log.h"
#include "guest-agent/process/records.h"

typedef struct Process Process;

/* Fills the free `record`. `on_end` is woken whenever something of the process has ended. */
Process *process_start(const Agent__Start *start, ProcessRecord *record, Job *on_end,
                       Failure *failure);

/* Takes over what an earlier agent left in `record`. */
Process *process_adopt(ProcessRecord *record, Job *on_end, Failure *failure);

/* Whether it has ended, nobody observes it, and nothing more can be written to its log. */
bool process_is_finished(const Process *process);

/* Frees a finished process, with its record and its log. */
void process_free(Process *process);

typedef enum {
    PROCESS_STARTING,
    PROCESS_FAILED, /* it could not be set up */
    PROCESS_RUNNING,
    PROCESS_ENDED, /* and all that it wrote before is in its log */
} ProcessState;

ProcessState process_state(const Process *process);

/* Why its state is PROCESS_FAILED. */
const Failure *process_failure(const Process *process);

uint64_t process_id(const Process *process);
Log *process_log(const Process *process);
uint64_t process_output_start(const Process *process);
uint64_t process_output_end(const Process *process);

/* A description points into itself and the log. Free its `message.command` with free(). */
typedef struct {
    Agent__Process message;
    Agent__Exit exit;
} ProcessDescription;

void process_describe(const Process *process, ProcessDescription *description);
Agent__Exit process_exit(const Process *process);

/* Signals the process and all that it started. */
void process_signal(Process *process, int signal);

/* False if the process takes no more for now. Input that nobody will ever read is dropped. */
bool process_write_input(Process *process, ProtobufCBinaryData *rest);
void process_close_input(Process *process);
void process_resize(Process *process, const Agent__TerminalSize *size);

/* Keeps a process from being freed, and has `job` woken at each change. */
typedef struct Observer {
    Job *job;
    uint64_t offset; /* of the next byte that it wants */
    bool lossless;   /* the process waits rather than overwrite that byte */
    LIST_ENTRY(Observer) in_process;
} Observer;

void process_observe(Process *process, Observer *observer);
void process_unobserve(Process *process, Observer *observer);

/* For a lossless observer that has moved on. */
void process_note_progress(Process *process);

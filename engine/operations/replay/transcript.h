/* What a recorded run produces, which a replay must repeat. A Transcript passes on the command's
 * output as it comes, and hashes it. No I/O. One thread at a time may use a Transcript. */
#pragma once

#include "cow-store/base/error.h"
#include "cow-store/store/page.h"
#include "guest-agent/wire/agent.pb-c.h"
#include "snapshot/content.h"

/* It may block. Failing ends the run. */
typedef bool (*OutputFunc)(const Agent__Output *output, void *data, GError **error);

/* Where a command's events are among the agent's frames. */
typedef struct {
    uint64_t nonce; /* of the Welcome that they follow */
    uint32_t stream;
} CommandStream;

typedef struct {
    PageId hash;
    uint64_t output_bytes;
    bool exited;
    int32_t status;
    bool timed_out;
} CommandSummary;

typedef struct Transcript Transcript;

Transcript *transcript_new(OutputFunc output, void *data);
void transcript_free(Transcript *transcript);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Transcript, transcript_free)

/* What comes after the exit is ignored. */
bool transcript_add(Transcript *transcript, const Agent__ProcessEvent *event, GError **error);

/* The same for the next raw bytes from the agent. A replayed agent gets its input from the log, so
 * there is no link to decode its output. */
bool transcript_add_bytes(Transcript *transcript, const CommandStream *command,
                          const uint8_t *bytes, size_t size, GError **error);

CommandSummary transcript_summary(const Transcript *transcript);

/* How a run ended. */
typedef struct {
    uint64_t instructions;
    CommandSummary summary;
    Content content; /* only its memory and disk */
} RunOutcome;

/* The record borrows from `outcome`. */
Record__Outcome outcome_to_record(const RunOutcome *outcome);

/* Such as "output, memory", or NULL if there is none. Free with g_free(). */
char *outcome_list_differences(const Record__Outcome *one, const Record__Outcome *other);

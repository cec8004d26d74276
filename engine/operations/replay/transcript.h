/* What a recorded command writes and how it ends, passed on as it comes and summed up in a hash. No
 * I/O. One thread at a time may use a Transcript. */
#pragma once

#include "cow-store/base/error.h"
#include "cow-store/store/page.h"
#include "guest-agent/wire/agent.pb-c.h"

/* It may block. Failing ends the run. */
typedef bool (*OutputFunc)(const Agent__Output *output, void *data, GError **error);

/* Where a command's events are among the agent's frames. */
typedef struct {
    uint64_t nonce; /* of the Welcome that they follow */
    uint32_t stream;
} Cue;

typedef struct {
    PageId hash;
    uint64_t output_bytes;
    bool exited;
    int32_t status;
    bool timed_out;
} Summary;

typedef struct Transcript Transcript;

Transcript *transcript_new(OutputFunc output, void *data);
void transcript_free(Transcript *transcript);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Transcript, transcript_free)

/* What comes after the exit is passed over. */
bool transcript_add(Transcript *transcript, const Agent__ProcessEvent *event, GError **error);

/* The same for the next bytes that the agent has sent. A replayed agent hears only the log, so
 * there is no link to it, and one can but listen. */
bool transcript_overhear(Transcript *transcript, const Cue *cue, const uint8_t *bytes, size_t size,
                         GError **error);

Summary transcript_summary(const Transcript *transcript);

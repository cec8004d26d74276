/* Watching a rig as it executes a log. Calls block. */
#pragma once

#include "engine/operations/replay/debugger.h"
#include "engine/operations/replay/rig.h"
#include "engine/operations/replay/transcript.h"

/* Set the first six members, and zero the rest. */
typedef struct {
    Rig *rig;
    Transcript *transcript;
    Cue cue;
    uint64_t length;    /* of the log, in instructions */
    Debugger *debugger; /* which is to start the guest; may be NULL */
    Task *task;

    uint64_t instructions; /* executed so far */
    char *trouble;         /* why it will not get to the end; the caller frees it */
} Playback;

/* Returns once the guest has executed the whole log, or there is `trouble`. */
bool playback_run(Playback *playback, GError **error);

/* After that, for the events that follow the last instruction: returns once QEMU has been seen so
 * many times with nothing under way, or there is `trouble`. */
bool playback_linger(Playback *playback, unsigned idle_looks, GError **error);

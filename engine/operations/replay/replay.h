/* Recording a run, and executing it again. Calls block for as long as the run takes. */
#pragma once

#include "cow-store/base/task.h"
#include "engine/operations/network/policy.h"
#include "engine/operations/replay/transcript.h"
#include "snapshot/entry.h"

typedef struct Engine Engine;

typedef struct {
    const char *source; /* a VM or a snapshot */
    const char *name;
    bool cold;
    GHashTable *labels;
    PolicyOptions policy;
    Agent__Start *start; /* with no stdin and no terminal, and not detached */
    OutputFunc output;
    void *data;
} RecordOptions;

/* A command that fails is recorded like any other. */
Entry *engine_record(Engine *engine, const RecordOptions *options, Task *task, GError **error);

typedef struct {
    const char *recording;
    const char *snapshot; /* a name for the end state of an exact replay; may be empty */
    OutputFunc output;
    /* If set, the guest waits for a debugger, and this is told where. Port 0 is any that is free.
     */
    bool (*listening)(const char *address, void *data, GError **error);
    uint32_t debugger_port;
    void *data;
} ReplayOptions;

typedef struct {
    Entry *recording;
    char *divergence; /* one line, or NULL if the replay was exact */
    bool completed;   /* it came to the end of the log, and so has an outcome */
    RunOutcome outcome;
    Entry *snapshot; /* may be NULL */
} Replay;

/* A divergence is reported in the result, and is not a failure. */
Replay *engine_replay(Engine *engine, const ReplayOptions *options, Task *task, GError **error);
void replay_free(Replay *replay);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Replay, replay_free)

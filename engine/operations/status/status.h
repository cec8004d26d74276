/* What those who serve or watch an engine may know of it. The rules at the top of engine.h apply,
 * but only engine_diagnose() blocks, so the loop thread may call the rest. */
#pragma once

#include "cow-store/base/task.h"
#include "engine/host/home-folder.h"
#include "engine/host/meters.h"
#include "engine/host/settings.h"
#include "snapshot/entry.h"

typedef struct Engine Engine;

/* Entries of `kinds` that have all of `labels`, oldest first. */
GPtrArray *engine_list(Engine *engine, Kind kinds, GHashTable *labels);
Entry *engine_inspect(Engine *engine, const char *reference, GError **error);

typedef struct {
    Record__Accelerator accelerator; /* ANY until it has been probed */
    uint32_t running_vms;
    uint64_t store_bytes;
} EngineStatus;

EngineStatus engine_status(Engine *engine);

/* As in home-folder.h. An engine whose home is not in place must be closed. */
HomeState engine_home_state(Engine *engine);
char *engine_locate_home(Engine *engine);

const Settings *engine_settings(Engine *engine);
const Meters *engine_meters(Engine *engine);

/* QEMU processes that wait for a guest. */
size_t engine_pool_size(Engine *engine);

/* It looks at the files of the memory images, which are few. */
uint64_t engine_cache_bytes(Engine *engine);

typedef enum {
    SEVERITY_OK,
    SEVERITY_WARNING,
    SEVERITY_PROBLEM,
} Severity;

typedef struct {
    const char *subject;
    Severity severity;
    char *detail;
} Finding;

/* Checks the host. The array frees its Findings. */
GPtrArray *engine_diagnose(Engine *engine, Task *task);

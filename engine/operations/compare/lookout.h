/* A throwaway VM in which to look at a moment. It has no network, no entry and no audit record, and
 * its programs are stopped. A moment without memory is booted with no init. Calls block. */
#pragma once

#include "engine/core/core.h"
#include "engine/operations/compare/scene.h"

/* `paths` are absolute and plain, and end with NULL. SURVEY_GIT may come before them. Unsynced
 * writes are included. */
Scene *lookout_survey(Engine *engine, Entry *moment, const char *const *paths, Task *task,
                      GError **error);

typedef bool (*TreePartFunc)(const Agent__TreePart *part, void *data, GError **error);

/* Has the guest's agent send a file or a folder. */
bool lookout_download(Engine *engine, Entry *moment, const Agent__DownloadRequest *download,
                      TreePartFunc take, void *data, Task *task, GError **error);

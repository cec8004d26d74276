/* How two manifests of a workspace differ. */
#pragma once

#include "grpc-api/clients/sandbox/git.h"
#include "grpc-api/clients/sandbox/manifest.h"
#include "grpc-api/clients/sandbox/report.pb-c.h"

/* It borrows from both manifests. */
typedef struct {
    const char *path;
    const Item *before; /* NULL if it was added */
    Item *after;        /* NULL if it was removed */
    Sandbox__Script script;
    Sandbox__Outcome outcome;
    char *reason;       /* why it was not applied, or NULL */
    bool is_expendable; /* it is not worth a snapshot if it is not applied */
    bool host_made_it;  /* a new folder, on the host too */
} Change;

/* An array that frees its Changes. Each folder is followed by all that is in it, and the top is
 * left out. Those that `guard` forbids have their outcome already. */
GPtrArray *changes_find(const Manifest *before, const Manifest *after, const GitGuard *guard);

/* Refuses those that would touch what `selection` left out, and new paths that `excludes` match.
 * Blocks, to match them. */
bool changes_protect_unsent(GPtrArray *changes, const Selection *selection,
                            const Patterns *excludes, GError **error);

/* Refuses each change to a .gitignore that does more than add rules without '!', unless its folder
 * has none of the host's files. `top` is the workspace's real path, `received` the guest's tree,
 * and `spool` has the content of the changes. Blocks. */
void changes_protect_rules(GPtrArray *changes, const char *top, const Selection *selection,
                           const Manifest *received, const Spool *spool);

/* What it is now, or else what it was. */
const Item *change_item(const Change *change);

/* Gives it an outcome other than APPLIED. */
void change_refuse(Change *change, Sandbox__Outcome outcome, const char *reason);

size_t changes_count(const GPtrArray *changes, Sandbox__Outcome outcome);

/* Whether one that was not applied is worth keeping. */
bool changes_leave_work(const GPtrArray *changes);

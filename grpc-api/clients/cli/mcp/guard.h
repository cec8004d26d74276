/* What an agent may reach: the VMs and snapshots that it was given or has made, and no more of the
 * network than those and the command line have. Any thread may call. Calls may ask the engine. */
#pragma once

#include "grpc-api/clients/cli/invocation.h"
#include "grpc-api/clients/cli/rpc.h"

typedef struct Guard Guard;

/* Looks up the REFs. `invocation` must outlive the guard. */
Guard *guard_new(Invocation *invocation, GError **error);
void guard_free(Guard *guard);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Guard, guard_free)

/* Requests with all that the command line says of them, for a tool to copy and complete. */
typedef struct {
    Tine__V1__CreateRequest create;
    Tine__V1__ForkRequest fork;
    Tine__V1__TakeSnapshotRequest snapshot;
} Templates;

const Templates *guard_templates(const Guard *guard);

/* The names of the images that it may start. */
const char *const *guard_images(const Guard *guard);

/* Notes the id of something that the agent has made. */
void guard_adopt(Guard *guard, const char *id);

typedef enum {
    HOLDING_VM = 1,
    HOLDING_SNAPSHOT = 2,
    HOLDING_ANY = HOLDING_VM | HOLDING_SNAPSHOT,
} HoldingKind;

/* A VM or a snapshot in reach. Name it to the engine by its id, which cannot pass to another. */
typedef struct {
    char *id;
    char *name;
    const Tine__V1__Policy *policy;
    const Tine__V1__Vm *vm; /* one of these two is NULL */
    const Tine__V1__Snapshot *snapshot;
    bool is_given;
} Holding;

/* All of some kinds that is in reach at one moment. */
typedef struct {
    Holding *holdings;
    size_t count;
    Tine__V1__ListResponse *listed; /* which the holdings point into */
} Reach;

/* Clear `reach` even after a failure. */
bool guard_survey(Guard *guard, HoldingKind kinds, Reach *reach, GError **error);
void reach_clear(Reach *reach);

/* By its name, perhaps after `vm/` or `snapshot/`. What is out of reach fails as what does not
 * exist. */
const Holding *reach_find(const Reach *reach, const char *reference, HoldingKind kinds,
                          GError **error);

/* A snapshot has the policy of its moment, with any rule that was revoked since. This returns NULL
 * if forks of `source` may inherit its policy. Otherwise they must inherit nothing, and be given
 * the part of it that is returned. `reach` is of any kind. Free with message_free(). */
Tine__V1__Policy *guard_narrow(const Guard *guard, const Reach *reach, const Holding *source);

/* What an agent may use: the VMs and snapshots that the user gave it, and those that it has made.
 * It gets no more network access than those and the command line have. Any thread may call. The
 * calls that can fail block on the engine. */
#pragma once

#include "grpc-api/clients/cli/arguments/invocation.h"
#include "grpc-api/clients/common/rpc/rpc.h"

typedef struct Permissions Permissions;

/* Looks up the REFs. `invocation` must outlive the result. */
Permissions *permissions_new(Invocation *invocation, GError **error);
void permissions_free(Permissions *permissions);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Permissions, permissions_free)

/* Requests filled in from the command line's options, for a tool to copy and complete. */
typedef struct {
    Tine__V1__CreateRequest create;
    Tine__V1__ForkRequest fork;
    Tine__V1__TakeSnapshotRequest snapshot;
} Templates;

const Templates *permissions_templates(const Permissions *permissions);

/* The names of the images that it may start. */
const char *const *permissions_images(const Permissions *permissions);

/* Permits a VM or a snapshot that the agent has made. */
void permissions_add(Permissions *permissions, const char *id);

typedef enum {
    RESOURCE_VM = 1,
    RESOURCE_SNAPSHOT = 2,
    RESOURCE_ANY = RESOURCE_VM | RESOURCE_SNAPSHOT,
} ResourceKind;

/* A VM or a snapshot that the agent may use. Pass its id to the engine, since its name could move
 * to another resource meanwhile. */
typedef struct {
    char *id;
    char *name;
    const Tine__V1__Policy *policy;
    const Tine__V1__Vm *vm; /* one of these two is NULL */
    const Tine__V1__Snapshot *snapshot;
    bool is_given; /* by the user, on the command line */
} Resource;

typedef struct {
    Resource *items;
    size_t count;
    Tine__V1__ListResponse *listed; /* which the items point into */
} ResourceList;

/* Lists what the agent may use of those kinds. Clear `resources` even after a failure. */
bool permissions_list(Permissions *permissions, ResourceKind kinds, ResourceList *resources,
                      GError **error);
void resource_list_clear(ResourceList *resources);

/* By its name, perhaps after `vm/` or `snapshot/`. A resource that is not permitted gives the
 * same error as one that does not exist. */
const Resource *resource_list_find(const ResourceList *resources, const char *reference,
                                   ResourceKind kinds, GError **error);

/* A snapshot keeps the policy that its VM had then, including rules that the user has revoked
 * since. This returns NULL if forks of `source` may inherit its policy. Otherwise they must inherit
 * nothing, and be given the part of it that is returned. `resources` must list both kinds. Free
 * with message_free(). */
Tine__V1__Policy *permissions_limit_policy(const Permissions *permissions,
                                           const ResourceList *resources, const Resource *source);

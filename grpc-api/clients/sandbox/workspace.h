/* A folder of the host, and its copy in a VM. Calls block, and show progress.
 *
 * The guest is never asked what changed. It sends the whole copy back, and the host compares. */
#pragma once

#include "grpc-api/clients/sandbox/changes.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

#define GUEST_WORKSPACE "/workspace"

typedef struct Workspace Workspace;

typedef struct {
    bool applies; /* the folder must then be writable */
    Patterns includes, excludes;
} WorkspaceOptions;

/* Settles what will be sent. `options` must outlive it. */
Workspace *workspace_open(const char *path, const WorkspaceOptions *options, GError **error);
void workspace_free(Workspace *workspace);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Workspace, workspace_free)

/* Replaces the VM's GUEST_WORKSPACE. Git's files go without the logins that are in them. */
bool workspace_send(Workspace *workspace, const Tine__V1__Vm *vm, GError **error);

/* Returns the Changes since then, which stay the workspace's. The host's folder is not changed. */
GPtrArray *workspace_compare(Workspace *workspace, const Tine__V1__Vm *vm, GError **error);

/* Gives each of those its outcome. It no longer needs the VM. */
void workspace_apply(Workspace *workspace);

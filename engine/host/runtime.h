/* The runtime folder: all that QEMU must reach by path, which is sockets, libvirt's state and the
 * launcher. It lies outside the home because QEMU may run as another user, who cannot enter the
 * home, and because a socket's path must be short. The link `run` in the home leads to it. Nothing
 * in it outlives the VMs that are running. Calls block. */
#pragma once

#include <sys/types.h>

#include "cow-store/base/error.h"

/* Whom QEMU runs as: the engine's user, unless that is root. */
typedef struct {
    const char *name; /* NULL for the engine's user */
    uid_t uid;
    gid_t gid;
} QemuUser;

bool qemu_user_find(QemuUser *user, GError **error);

typedef struct {
    char *directory;
    QemuUser user;
    int lock_fd;
} Runtime;

/* The one that the home has already, or NULL. Free with g_free(). */
char *runtime_find(const char *home);

/* Whether that runtime folder's own link leads to the home. */
bool runtime_leads_back(const char *directory, const char *home);

/* These link the home with a runtime folder, if that still exists, and unlink them. Call them when
 * a running process has shown which home the folder belongs to. A compromised QEMU can name any
 * folder, so one that links to another home is claimed only if `is_trusted`, as a disk server is.
 */
bool runtime_claim(const char *directory, const char *home, bool is_trusted, GError **error);
void runtime_disclaim(const char *directory, const char *home);

/* Opens the home's runtime folder, or makes one. */
Runtime *runtime_open(const char *home, GError **error);
void runtime_free(Runtime *runtime);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Runtime, runtime_free)

/* Whether the folder and its links are there. */
bool runtime_has_all_files(const Runtime *runtime, const char *home);

/* Whether it has each of `names`, which ends with NULL. */
bool runtime_has(const Runtime *runtime, const char *const *names);

/* Makes the folder and its links again, at the same path. */
bool runtime_repair(Runtime *runtime, const char *home, GError **error);

/* Once no process uses it. */
bool runtime_remove(const Runtime *runtime, const char *home, GError **error);

/* Free with g_free(). */
char *runtime_path(const Runtime *runtime, const char *name);

/* Gives a file to QEMU's group, with this mode. */
bool runtime_share(const Runtime *runtime, const char *path, mode_t mode, GError **error);

/* Fetches an image from a registry, with skopeo. Calls block. */
#pragma once

#include "cow-store/base/task.h"

/* The logins that skopeo, podman or docker has saved for our user, as JSON. Free with g_free(). */
char *pull_load_logins(void);

typedef struct {
    const char *reference; /* without docker:// */
    bool insecure;         /* which the loopback always is */
    const char *logins;
} Pull;

/* Makes an OCI layout of one image at `layout`. skopeo's own files go in the current folder. */
bool pull_run(const Pull *pull, const char *layout, Task *task, GError **error);

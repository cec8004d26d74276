/* A home's configuration file, which is read once, when the engine starts. docs/configuration.md
 * says what each setting means. */
#pragma once

#include <limits.h>
#include <stdint.h>

#include "cow-store/base/error.h"

#define SETTINGS_FILE "tine.conf"

/* What "none" or "never" gives a setting that takes it. */
#define SETTING_UNLIMITED UINT64_MAX

typedef struct {
    uint64_t store_quota_bytes; /* or SETTING_UNLIMITED */
    uint64_t cache_budget_bytes;
    uint64_t pool_size;   /* for each machine profile */
    uint64_t gc_delay_ms; /* from a removal to the collection that follows, or SETTING_UNLIMITED */

    uint64_t max_vms;
    uint64_t max_running_vms;
    uint64_t max_forks; /* in one request */
    bool memory_check;
    uint64_t memory_reserve_bytes;

    char debian_mirror[PATH_MAX]; /* URLs with spaces between, or empty */

    char listen[64]; /* HOST:PORT, or empty */
    char tls_certificate[PATH_MAX];
    char tls_key[PATH_MAX];
} Settings;

/* The defaults, overridden by `text`. An error begins with "PATH:LINE: ". No I/O. */
bool settings_parse(const char *path, const char *text, size_t size, Settings *settings,
                    GError **error);

/* The same for a home's file, which may be missing, and then the environment. Blocks. */
bool settings_load(const char *home, Settings *settings, GError **error);

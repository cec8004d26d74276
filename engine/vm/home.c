#include "engine/vm/home.h"

#include "cow-store/base/file.h"

struct Home {
    char *directory;
    char *exports_directory;
    HomeFolder *folder;
    Settings settings;
    Store *store;
    MemoryCache *memory_cache;
    Audit *audit;
    Vault *vault;
};

char *home_path(const Home *home, const char *folder, const char *name)
{
    return g_build_filename(home->directory, folder, name, NULL);
}

static bool open_stores(Home *home, GMainContext *loop, GError **error)
{
    g_autofree char *store = home_path(home, HOME_STORE, NULL);
    g_autofree char *disks = home_path(home, HOME_DISKS, NULL);
    g_autofree char *scratch = home_path(home, HOME_SCRATCH, NULL);
    home->store = store_open(store, error);
    if (!home->store || !home_folder_watch_store(home->folder, HOME_STORE, error) ||
        !path_remove(scratch, error) || !directory_make(disks, 0700, error))
        return false;
    store_set_quota(home->store, home->settings.store_quota_bytes);

    g_autofree char *cache = home_path(home, HOME_CACHE, NULL);
    home->memory_cache =
        memory_cache_open(cache, home->store, home->settings.cache_budget_bytes, error);
    if (!home->memory_cache)
        return false;

    g_autofree char *audit = home_path(home, HOME_AUDIT, NULL);
    g_autofree char *secrets = home_path(home, HOME_SECRETS, NULL);
    home->audit = audit_open(audit, loop, error);
    home->vault = home->audit ? vault_open(secrets, error) : NULL;
    return home->vault && directory_sync(home->directory, error);
}

Home *home_open(const char *directory, GMainContext *loop, GError **error)
{
    g_autoptr(Home) home = g_new0(Home, 1);
    home->directory = g_strdup(directory);
    home->exports_directory = home_path(home, HOME_EXPORTS, NULL);
    home->folder = home_folder_open(directory, error);
    if (!home->folder || !settings_load(directory, &home->settings, error) ||
        !open_stores(home, loop, error))
        return NULL;
    return g_steal_pointer(&home);
}

void home_close(Home *home)
{
    g_clear_pointer(&home->memory_cache, memory_cache_free);
    g_clear_pointer(&home->vault, vault_close);
    g_clear_pointer(&home->audit, audit_close);
    g_clear_pointer(&home->store, store_free);
    g_clear_pointer(&home->folder, home_folder_free);
    g_free(home->exports_directory);
    g_free(home->directory);
    g_free(home);
}

const char *home_directory(const Home *home)
{
    return home->directory;
}

const char *home_exports_directory(const Home *home)
{
    return home->exports_directory;
}

const HomeFolder *home_folder(const Home *home)
{
    return home->folder;
}

const Settings *home_settings(const Home *home)
{
    return &home->settings;
}

Store *home_store(const Home *home)
{
    return home->store;
}

MemoryCache *home_memory_cache(const Home *home)
{
    return home->memory_cache;
}

Audit *home_audit(const Home *home)
{
    return home->audit;
}

Vault *home_vault(const Home *home)
{
    return home->vault;
}

#include "engine/vm/platform.h"

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/vm/pool.h"

char *platform_path(const Platform *platform, const char *folder, const char *name)
{
    return g_build_filename(platform->home, folder, name, NULL);
}

static bool open_folders(Platform *platform, GError **error)
{
    g_autofree char *store = platform_path(platform, HOME_STORE, NULL);
    g_autofree char *disks = platform_path(platform, HOME_DISKS, NULL);
    g_autofree char *scratch = platform_path(platform, HOME_SCRATCH, NULL);
    platform->store = store_open(store, error);
    if (!platform->store || !path_remove(scratch, error) || !directory_make(disks, 0700, error))
        return false;
    store_set_quota(platform->store, platform->settings.store_quota_bytes);

    g_autofree char *cache = platform_path(platform, HOME_CACHE, NULL);
    platform->memory_cache =
        memory_cache_open(cache, platform->store, platform->settings.cache_budget_bytes, error);
    if (!platform->memory_cache)
        return false;

    g_autofree char *audit = platform_path(platform, HOME_AUDIT, NULL);
    g_autofree char *secrets = platform_path(platform, HOME_SECRETS, NULL);
    platform->audit = audit_open(audit, platform->loop, error);
    platform->vault = platform->audit ? vault_open(secrets, error) : NULL;
    return platform->vault && directory_sync(platform->home, error);
}

Platform *platform_open(const char *home, GMainContext *loop, GError **error)
{
    Settings settings;
    if (!settings_load(home, &settings, error))
        return NULL;
    Platform *platform = g_new(Platform, 1);
    *platform = (Platform){
        .home = g_strdup(home),
        .exports_directory = g_build_filename(home, HOME_EXPORTS, NULL),
        .settings = settings,
        .loop = loop,
        .lull = lull_new(),
        .booking_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    platform->headroom = headroom_new(&platform->settings, "/");
    platform->pool = run_pool_new(platform);
    if (!open_folders(platform, error)) {
        platform_close(platform, true);
        return NULL;
    }
    platform->hub = network_hub_new(platform->vault);
    return platform;
}

/* Each step is kept, so a later call goes on from the one that failed. */
bool platform_start(Platform *platform, GError **error)
{
    LOCK_SCOPE(&platform->lock);
    if (platform->repertoire)
        repertoire_refresh(platform->repertoire);
    if (platform->disk_service)
        return true;

    if (!platform->runtime)
        platform->runtime = runtime_open(platform->home, error);
    if (!platform->runtime)
        return false;

    if (!platform->hypervisor)
        platform->hypervisor = hypervisor_open(platform->runtime, error);
    if (!platform->hypervisor)
        return false;
    if (!platform->repertoire)
        platform->repertoire = repertoire_new(platform->hypervisor);

    g_autofree char *store = platform_path(platform, HOME_STORE, NULL);
    platform->disk_service =
        disk_service_open(platform->runtime, store, platform->exports_directory, error);
    return platform->disk_service != NULL;
}

void platform_close(Platform *platform, bool vms_running)
{
    g_clear_pointer(&platform->pool, run_pool_free);
    if (platform->disk_service)
        disk_service_close(platform->disk_service, !vms_running);
    if (platform->hypervisor && !vms_running)
        hypervisor_await_idle(platform->hypervisor);
    g_clear_pointer(&platform->repertoire, repertoire_free);
    g_clear_pointer(&platform->hypervisor, hypervisor_free);
    g_clear_pointer(&platform->memory_cache, memory_cache_free);

    g_autoptr(GError) error = NULL;
    if (platform->runtime && !vms_running &&
        !runtime_remove(platform->runtime, platform->home, &error))
        g_warning("%s", error->message);
    g_clear_pointer(&platform->runtime, runtime_free);
    g_clear_pointer(&platform->hub, network_hub_free);
    g_clear_pointer(&platform->vault, vault_close);
    g_clear_pointer(&platform->audit, audit_close);
    g_clear_pointer(&platform->store, store_free);
    headroom_free(platform->headroom);
    lull_free(platform->lull);
    g_free(platform->exports_directory);
    g_free(platform->home);
    g_free(platform);
}

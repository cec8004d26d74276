#include "engine/vm/platform.h"

#include "images/programs/confinement.h"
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
    if (!platform->store || !home_folder_watch_store(platform->home_folder, HOME_STORE, error) ||
        !path_remove(scratch, error) || !directory_make(disks, 0700, error))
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

/* The links between the home and its runtime folder may be gone, or be wrong after a rename or a
 * copy. The processes that run in the folder know better. */
static bool find_survivors(Platform *platform, GError **error)
{
    platform->survivors = home_processes_find(platform->home, error);
    for (size_t i = 0; platform->survivors && i < platform->survivors->len; i++) {
        const HomeProcess *survivor = platform->survivors->pdata[i];
        if (!survivor->is_ours)
            runtime_disclaim(survivor->runtime, platform->home);
    }
    for (size_t i = 0; platform->survivors && i < platform->survivors->len; i++) {
        const HomeProcess *survivor = platform->survivors->pdata[i];
        if (!survivor->is_ours)
            continue;
        if (survivor->machine_id)
            confinement_mark(survivor->pid);
        if (survivor->has_deleted_store)
            home_process_kill(survivor);
        if (!runtime_claim(survivor->runtime, platform->home, !survivor->machine_id, error))
            return false;
    }
    return platform->survivors != NULL;
}

Platform *platform_open(const char *home, GMainContext *loop, GError **error)
{
    g_autoptr(HomeFolder) home_folder = home_folder_open(home, error);
    Settings settings;
    if (!home_folder || !settings_load(home, &settings, error))
        return NULL;
    Platform *platform = g_new(Platform, 1);
    *platform = (Platform){
        .home = g_strdup(home),
        .home_folder = g_steal_pointer(&home_folder),
        .exports_directory = g_build_filename(home, HOME_EXPORTS, NULL),
        .settings = settings,
        .loop = loop,
        .lull = lull_new(),
        .booking_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    platform->headroom = headroom_new(&platform->settings, "/");
    platform->pool = run_pool_new(platform);
    if (!open_folders(platform, error) || !find_survivors(platform, error)) {
        platform_close(platform, true);
        return NULL;
    }
    platform->hub = network_hub_new(platform->vault);
    return platform;
}

static bool is_whole(const Platform *platform)
{
    return platform->disk_service && runtime_has_all_files(platform->runtime, platform->home) &&
           hypervisor_has_all_files(platform->hypervisor) &&
           disk_service_has_all_files(platform->disk_service);
}

/* A server that is not adopted goes on serving the QEMUs that it has, which may be unable to reach
 * another. */
static bool start_disk_service(Platform *platform, GError **error)
{
    if (platform->disk_service)
        disk_service_close(g_steal_pointer(&platform->disk_service), false);
    g_autoptr(GPtrArray) survivors = home_processes_find(platform->home, error);
    if (!survivors)
        return false;
    g_autofree char *store = platform_path(platform, HOME_STORE, NULL);
    platform->disk_service =
        disk_service_open(platform->runtime, store, platform->exports_directory, error);
    if (platform->disk_service)
        home_processes_retire_disk_servers(survivors, disk_service_pid(platform->disk_service));
    return platform->disk_service != NULL;
}

/* Each step is kept, so a later call goes on from the one that failed. */
static bool start(Platform *platform, GError **error)
{
    if (platform->disk_service) {
        g_message("repairing the runtime folder %s", platform->runtime->directory);
        platform->repairs++;
    }
    if (!platform->runtime)
        platform->runtime = runtime_open(platform->home, error);
    if (!platform->runtime || !runtime_repair(platform->runtime, platform->home, error))
        return false;

    if (!platform->hypervisor)
        platform->hypervisor = hypervisor_open(platform->runtime, error);
    else if (!hypervisor_repair(platform->hypervisor, error))
        return false;
    if (!platform->hypervisor)
        return false;
    if (!platform->capabilities)
        platform->capabilities = qemu_capabilities_new(platform->hypervisor);
    return start_disk_service(platform, error);
}

/* Nothing may be made under the path of a home that has left it. */
static bool check_home(Platform *platform, GError **error)
{
    g_autofree char *disks = platform_path(platform, HOME_DISKS, NULL);
    return home_folder_check(platform->home_folder, error) &&
           (access(disks, F_OK) == 0 ||
            (directory_make(disks, 0700, error) && directory_sync(platform->home, error)));
}

bool platform_start(Platform *platform, GError **error)
{
    LOCK_SCOPE(&platform->lock);
    if (!check_home(platform, error))
        return false;
    if (platform->capabilities)
        qemu_capabilities_refresh(platform->capabilities);
    return is_whole(platform) || start(platform, error);
}

bool platform_repair(Platform *platform, GError **error)
{
    LOCK_SCOPE(&platform->lock);
    return check_home(platform, error) &&
           (!platform->hypervisor || is_whole(platform) || start(platform, error));
}

void platform_close(Platform *platform, bool vms_running)
{
    g_clear_pointer(&platform->pool, run_pool_free);
    if (platform->disk_service)
        disk_service_close(platform->disk_service, !vms_running);
    if (platform->hypervisor && !vms_running)
        hypervisor_await_idle(platform->hypervisor);
    g_clear_pointer(&platform->capabilities, qemu_capabilities_free);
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
    g_clear_pointer(&platform->survivors, g_ptr_array_unref);
    home_folder_free(platform->home_folder);
    g_free(platform->exports_directory);
    g_free(platform->home);
    g_free(platform);
}

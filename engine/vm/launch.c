#include "engine/vm/launch.h"

#include "engine/host/tsc.h"
#include "engine/vm/compatibility.h"
#include "engine/vm/kvm.h"
#include "snapshot/profile.h"

/* Patching a cached image is quicker than making one, until all the VMs' patches together come to
 * about as much as an image holds. */
enum {
    MIN_PATCH_PAGES = (8 << 20) / PAGE_BYTES,
    MAX_PATCH_PAGES = (256 << 20) / PAGE_BYTES,
    TOTAL_PATCH_PAGES = (512 << 20) / PAGE_BYTES,
};

size_t launch_max_patch_pages(size_t count)
{
    return CLAMP(TOTAL_PATCH_PAGES / count, MIN_PATCH_PAGES, MAX_PATCH_PAGES);
}

Launch *launch_new(Platform *platform, const Record__Profile *profile)
{
    Launch *launch = g_new(Launch, 1);
    *launch = (Launch){.profile = *profile, .rush = rush_begin(platform->lull)};
    return launch;
}

uint32_t launch_tsc_khz(const Launch *launch)
{
    return launch->profile.accelerator == RECORD__ACCELERATOR__ACCELERATOR_TCG ? host_tsc_khz() : 0;
}

static GBytes *load(Platform *platform, const Record__Tree *record, GError **error)
{
    Tree tree = tree_from_record(record);
    return tree_to_bytes(platform->store, &tree, error);
}

/* Why the profile's accelerator cannot be used, or NULL. */
static char *find_obstacle(Platform *platform, const Record__Profile *profile)
{
    char *reason = NULL;
    if (profile->accelerator == RECORD__ACCELERATOR__ACCELERATOR_KVM)
        kvm_verdict(platform, &reason);
    return reason;
}

static bool prepare_boot(Launch *launch, Platform *platform, size_t count, GError **error)
{
    g_clear_pointer(&launch->rush, rush_end); /* a boot is too long to stand aside for */
    Record__Profile *profile = &launch->profile;
    launch->hold = headroom_hold(platform->headroom, count,
                                 headroom_cost_of_boot(profile->memory_bytes), error);
    if (!launch->hold)
        return false;
    g_autofree char *obstacle = find_obstacle(platform, profile);
    if (obstacle)
        profile->accelerator = RECORD__ACCELERATOR__ACCELERATOR_TCG;
    if (!hypervisor_choose_board_for(platform->hypervisor, profile, &launch->board, error))
        return false;
    profile->version = PROFILE_VERSION;
    profile->keeps_cpu_model = launch->board.has_own_cpu_model;
    profile->machine_type = launch->board.machine_type;
    profile->cpu_model = launch->board.cpu_model;

    Tree zeros = tree_empty(profile->memory_bytes);
    launch->kernel = load(platform, profile->boot->kernel, error);
    if (launch->kernel)
        launch->initramfs = boot_archive_load(platform->store, profile->boot, error);
    if (launch->initramfs)
        launch->memory = memory_cache_get(platform->memory_cache, &zeros, 0, NULL, error);
    return launch->memory != NULL;
}

static uint64_t patch_bytes(const Launch *launch)
{
    return launch->memory ? launch->memory->patch->count * PAGE_BYTES : 0;
}

bool launch_admit(Launch *launch, Platform *platform, size_t count, GError **error)
{
    if (compatibility_check(platform, &launch->profile, error) &&
        headroom_check_size(launch->profile.memory_bytes, error))
        launch->hold = headroom_hold(platform->headroom, count,
                                     headroom_cost_of_restore() + patch_bytes(launch), error);
    return launch->hold != NULL;
}

static bool prepare_restore(Launch *launch, Platform *platform, const Content *content,
                            size_t count, Task *task, GError **error)
{
    if (!launch_admit(launch, platform, count, error))
        return false;

    launch->tree = content->memory;
    launch->has_placeholders = content->has_placeholders;
    if (content->network.size_bytes > 0) {
        launch->network = tree_to_bytes(platform->store, &content->network, error);
        if (!launch->network)
            return false;
    }

    size_t max_patch_pages = launch_max_patch_pages(count);
    launch->devices = tree_to_bytes(platform->store, &content->devices, error);
    if (launch->devices)
        launch->memory = memory_cache_get(platform->memory_cache, &content->memory, max_patch_pages,
                                          task, error);
    return launch->memory && memory_hold_grow(launch->hold, patch_bytes(launch), error);
}

Launch *launch_prepare(Platform *platform, const Record__Profile *profile, const Content *content,
                       size_t count, Task *task, GError **error)
{
    if (!platform_start(platform, error))
        return NULL;
    g_autoptr(Launch) launch = launch_new(platform, profile);
    bool prepared = content && content_has_memory(content)
                        ? prepare_restore(launch, platform, content, count, task, error)
                        : prepare_boot(launch, platform, count, error);
    return prepared ? g_steal_pointer(&launch) : NULL;
}

void launch_free(Launch *launch)
{
    g_clear_pointer(&launch->memory, memory_image_free);
    g_clear_pointer(&launch->devices, g_bytes_unref);
    g_clear_pointer(&launch->network, g_bytes_unref);
    g_clear_pointer(&launch->kernel, g_bytes_unref);
    g_clear_pointer(&launch->initramfs, g_bytes_unref);
    g_clear_pointer(&launch->rush, rush_end);
    g_clear_pointer(&launch->hold, memory_hold_free);
    g_free(launch);
}

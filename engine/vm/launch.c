#include "engine/vm/launch.h"

#include "engine/host/tsc.h"
#include "engine/vm/compatibility.h"
#include "images/formats/initramfs.h"
#include "images/programs/program.h"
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
    *launch = (Launch){.profile = *profile, .foreground = foreground_enter(platform->foreground)};
    return launch;
}

uint32_t launch_tsc_khz(const Launch *launch)
{
    return launch->profile.accelerator == RECORD__ACCELERATOR__ACCELERATOR_TCG ? host_tsc_khz() : 0;
}

GBytes *launch_load_agent_archive(GError **error)
{
    g_autofree char *agent = program_find_own("tine-agent", error);
    return agent ? initramfs_wrap_agent(agent, error) : NULL;
}

/* The agent's Config has the encoding of the record's. */
static GBytes *wrap_config(const Record__Config *config, GError **error)
{
    if (!config)
        return g_bytes_new(NULL, 0);
    g_autofree uint8_t *packed = g_malloc(record__config__get_packed_size(config) + 1);
    return initramfs_wrap_config(packed, record__config__pack(config, packed), error);
}

/* The image's modules, this release's agent, and what the image says about its programs. */
static GBytes *load_initramfs(Store *store, const Record__Profile *profile, GError **error)
{
    const Record__Boot *boot = profile->boot;
    Tree tree = tree_from_record(boot->initramfs);
    g_autoptr(GBytes) agent = launch_load_agent_archive(error);
    g_autoptr(GBytes) config = agent ? wrap_config(boot->config, error) : NULL;
    g_autoptr(GBytes) modules = config ? tree_to_bytes(store, &tree, error) : NULL;
    if (!modules || (profile->nested && !initramfs_check_kvm(modules, error)))
        return NULL;
    GByteArray *all = g_bytes_unref_to_array(g_steal_pointer(&modules));
    g_byte_array_append(all, g_bytes_get_data(agent, NULL), g_bytes_get_size(agent));
    g_byte_array_append(all, g_bytes_get_data(config, NULL), g_bytes_get_size(config));
    return g_byte_array_free_to_bytes(all);
}

static GBytes *load(Platform *platform, const Record__Tree *record, GError **error)
{
    Tree tree = tree_from_record(record);
    return tree_to_bytes(home_store(platform->home), &tree, error);
}

static bool prepare_boot(Launch *launch, Platform *platform, size_t count, GError **error)
{
    /* A boot takes too long for background work to wait for it. */
    g_clear_pointer(&launch->foreground, foreground_leave);
    Record__Profile *profile = &launch->profile;
    launch->reservation = host_memory_reserve(
        platform->host_memory, count, host_memory_cost_of_boot(profile->memory_bytes), error);
    if (!launch->reservation)
        return false;
    if (profile->accelerator == RECORD__ACCELERATOR__ACCELERATOR_KVM &&
        !kvm_may_boot(platform->driver))
        profile->accelerator = RECORD__ACCELERATOR__ACCELERATOR_TCG;
    if (!qemu_capabilities_choose_hardware(driver_capabilities(platform->driver), profile, error))
        return false;

    Tree zeros = tree_empty(profile->memory_bytes);
    launch->kernel = load(platform, profile->boot->kernel, error);
    if (launch->kernel)
        launch->initramfs = load_initramfs(home_store(platform->home), profile, error);
    if (launch->initramfs)
        launch->memory =
            memory_cache_get(home_memory_cache(platform->home), &zeros, 0, NULL, error);
    return launch->memory != NULL;
}

static uint64_t patch_bytes(const Launch *launch)
{
    return launch->memory ? launch->memory->patch->count * PAGE_BYTES : 0;
}

/* KVM fetches a page that is not in the host's cache asynchronously, and always for writing. That
 * would make the page private, although the guest only read it. */
void launch_read_ahead(const Launch *launch)
{
    if (launch->profile.accelerator == RECORD__ACCELERATOR__ACCELERATOR_KVM)
        memory_image_read_ahead(launch->memory);
}

bool launch_admit(Launch *launch, Platform *platform, size_t count, GError **error)
{
    if (compatibility_check(platform->driver, &launch->profile, error) &&
        host_memory_check_size(launch->profile.memory_bytes, error))
        launch->reservation =
            host_memory_reserve(platform->host_memory, count,
                                host_memory_cost_of_restore() + patch_bytes(launch), error);
    if (launch->reservation && count > 1)
        qemu_pool_expect(platform->pool, &launch->profile, count);
    return launch->reservation != NULL;
}

static bool prepare_restore(Launch *launch, Platform *platform, const Content *content,
                            size_t count, Task *task, GError **error)
{
    if (!launch_admit(launch, platform, count, error))
        return false;

    launch->memory_tree = content->memory;
    launch->has_placeholders = content->has_placeholders;
    if (content->network.size_bytes > 0) {
        launch->network = tree_to_bytes(home_store(platform->home), &content->network, error);
        if (!launch->network)
            return false;
    }

    size_t max_patch_pages = launch_max_patch_pages(count);
    launch->devices = tree_to_bytes(home_store(platform->home), &content->devices, error);
    if (launch->devices)
        launch->memory = memory_cache_get(home_memory_cache(platform->home), &content->memory,
                                          max_patch_pages, task, error);
    if (launch->memory)
        launch_read_ahead(launch);
    return launch->memory &&
           memory_reservation_grow(launch->reservation, patch_bytes(launch), error);
}

Launch *launch_prepare(Platform *platform, const Record__Profile *profile, const Content *content,
                       size_t count, Task *task, GError **error)
{
    if (!driver_start(platform->driver, error))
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
    g_clear_pointer(&launch->foreground, foreground_leave);
    g_clear_pointer(&launch->reservation, memory_reservation_free);
    g_free(launch);
}

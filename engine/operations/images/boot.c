/* The two boots that the engine makes for itself. An image's shared boot is kept as a snapshot,
 * from which every VM of its size starts. A boot with no init is for building or inspecting a disk.
 */
#include "engine/core/pending-snapshot.h"
#include "engine/operations/images/accelerator.h"
#include "engine/operations/images/image.h"
#include "snapshot/label.h"
#include "snapshot/name.h"
#include "snapshot/profile.h"

enum {
    ANSWER_TIMEOUT_MS = 120 * 1000,
};

/* The last of a kernel's options counts. */
#define NO_INIT_OPTIONS " init=none hostname=build"

/* A hash of all that makes one boot differ from another, so that an upgrade of Tine or of QEMU
 * leads to a new one. */
static char *boot_key(Engine *engine, Entry *image, const Record__Profile *profile, GError **error)
{
    Record__Profile chosen = *profile;
    if (!qemu_capabilities_choose_hardware(driver_capabilities(engine_driver(engine)), &chosen,
                                           error))
        return NULL;
    g_autoptr(GBytes) agent = launch_load_agent_archive(error);
    if (!agent)
        return NULL;
    PageId agent_id = page_id_of(g_bytes_get_data(agent, NULL), g_bytes_get_size(agent));
    g_autoptr(GBytes) hardware = profile_pack_hardware(&chosen);
    g_autoptr(GChecksum) hash = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(hash, (const guchar *)image->id, -1);
    g_checksum_update(hash, agent_id.bytes, sizeof agent_id.bytes);
    g_checksum_update(hash, g_bytes_get_data(hardware, NULL), (gssize)g_bytes_get_size(hardware));
    return g_strdup(g_checksum_get_string(hash));
}

static Entry *find_boot(Engine *engine, const char *key)
{
    g_autoptr(GPtrArray) snapshots = catalog_list(engine_catalog(engine), KIND_SNAPSHOT);
    for (size_t i = 0; i < snapshots->len; i++)
        if (g_str_equal(((Entry *)snapshots->pdata[i])->snapshot->boot_key, key))
            return entry_ref(snapshots->pdata[i]);
    return NULL;
}

/* The VM is never committed: it stands in for every VM that will start from the snapshot. */
static Entry *snapshot_boot(Engine *engine, Vm *vm, const Launch *launch, Entry *image, char *key,
                            GError **error)
{
    g_autofree char *name = name_join(image->name, "boot");
    g_autoptr(GPtrArray) labels = labels_inherit(image, NULL);
    Record__Entry entry = entry_draft(vm->id, name, labels);
    entry_draft_inherit_image(&entry, image);
    VmDraft draft;
    vm_draft_init(&draft, &entry);
    vm_draft_set_running(&draft, vm, launch);

    SnapshotOptions options = {.automatic = true, .mode = CAPTURE_AND_HOLD};
    g_autoptr(PendingSnapshot) pending =
        pending_snapshot_capture(engine, vm, &draft.entry, &options, error);
    bool stored = pending && pending_snapshot_store(pending, error);
    vm_halt(vm, "the image has booted");
    if (!stored)
        return NULL;
    pending->snapshot.boot_key = key;
    pending->snapshot.vm_id = pending->snapshot.vm_name = NULL;
    return catalog_commit_one(engine_catalog(engine), &pending->entry, pending->capture->ingest,
                              error);
}

static Entry *boot(Engine *engine, Entry *image, const Record__Profile *profile, const Tree *disk,
                   char *key, Task *task, GError **error)
{
    g_autoptr(Launch) launch = NULL;
    g_autoptr(ScratchVm) vm = scratch_vm_boot(engine, profile, disk, NULL, &launch, task, error);
    bool timed_out;
    if (!vm || !guest_boot_shared(vm, image->image->prestart, launch_tsc_khz(launch), &timed_out,
                                  task, error))
        return NULL;
    /* It may lack a service only because the host was busy. So it serves this VM, and no other. */
    task_report(task,
                timed_out ? "Part of the boot timed out; the next VM will boot again"
                          : "Saving the booted image",
                0, 0);
    return snapshot_boot(engine, vm, launch, image, timed_out ? "" : key, error);
}

Entry *image_boot_once(Engine *engine, Entry *image, const Record__Profile *profile,
                       const Tree *disk, Task *task, GError **error)
{
    g_autofree char *key = boot_key(engine, image, profile, error);
    g_autoptr(Lock) lock =
        key ? lock_take(engine_locks(engine), (LockKey){LOCK_SHARED_BOOT, key}, task, error) : NULL;
    if (!lock)
        return NULL;
    return find_boot(engine, key) ?: boot(engine, image, profile, disk, key, task, error);
}

ScratchVm *image_boot_without_init(Engine *engine, const Record__Profile *profile, const Tree *disk,
                                   Task *task, GError **error)
{
    Record__Boot boot = *profile->boot;
    g_autofree char *command_line = g_strconcat(boot.command_line, NO_INIT_OPTIONS, NULL);
    boot.command_line = command_line;
    Record__Profile bare = *profile;
    bare.boot = &boot;
    bare.nested = false;
    if (!driver_start(engine_driver(engine), error) ||
        !accelerator_choose(engine, &bare, disk, task, error))
        return NULL;
    /* With no event and no identity, this runs no hook and writes no file. */
    g_autoptr(Launch) launch = NULL;
    g_autoptr(ScratchVm) vm = scratch_vm_boot(engine, &bare, disk, NULL, &launch, task, error);
    if (!vm ||
        !link_prepare(vm->link, &(Preparation){.reseeds = true}, ANSWER_TIMEOUT_MS, task, error))
        return NULL;
    return g_steal_pointer(&vm);
}

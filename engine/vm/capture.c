/* The guest is paused only while its changed pages are copied out. Hashing, compressing and
 * committing come after. */
#include "engine/vm/capture.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/records.h"
#include "engine/vm/pause.h"
#include "engine/vm/pool.h"

static bool let_go(Capture *capture, GError **error)
{
    if (!capture->holding)
        return true;
    capture->holding = false;
    return vm_unpause(capture->vm, error);
}

static bool check_disk(const Vm *vm, GError **error)
{
    g_autoptr(GError) cause = NULL;
    return disk_check(vm->disk, &cause) ||
           fail(error, TINE_ERROR_DAMAGED,
                "%s; 'tine stop --force' keeps what the guest flushed, and 'tine rollback "
                "--discard' goes back to a snapshot",
                cause->message);
}

static bool take_memory(Capture *capture, CaptureMode mode, GError **error)
{
    Vm *vm = capture->vm;
    const Run *run = vm->run;
    auto_fd int devices_fd = machine_make_devices_file(run->machine, error);
    g_autoptr(RamPages) room = devices_fd >= 0 ? ram_make_room(run->ram, error) : NULL;
    if (!room)
        return false;
    /* So that the pause, which flushes too, finds nothing to do. A snapshot needs no flush to
     * succeed, only that no write was lost. */
    disk_flush(vm->disk, NULL);
    if (!check_disk(vm, error))
        return false;

    capture->holding = true;
    int64_t paused_at_us = g_get_monotonic_time();
    if (!vm_pause(vm, error) || !fault_check("capture.paused", error))
        return false;
    machine_begin_save(run->machine);
    capture->network = network_save(vm->network);
    capture->changed = ram_copy_changed(run->ram, room, error);
    if (capture->changed)
        capture->devices = machine_finish_save(run->machine, devices_fd, error);
    if (!capture->devices)
        return false;
    disk_seal(vm->disk);
    fault_point("capture.copied");
    if (mode == CAPTURE_AND_RESUME && !let_go(capture, error))
        return false;
    capture->pause_us = g_get_monotonic_time() - paused_at_us;
    histogram_add(&vm->platform->meters.pauses, capture->pause_us);

    capture->image = *ram_image(run->ram);
    capture->content.has_placeholders = vm_has_secrets(vm);
    return trail_mark(vm->trail, &capture->audit_position, error);
}

Capture *capture_take(Vm *vm, const Record__Vm *record, CaptureMode mode, GError **error)
{
    g_autoptr(Capture) capture = g_new(Capture, 1);
    *capture = (Capture){.ingest = ingest_new(vm->platform->store), .vm = vm};
    capture->rush = rush_begin(vm->platform->lull);
    if ((!vm->run || record->content) && !trail_mark(vm->trail, &capture->audit_position, error))
        return NULL;
    if (record->content) {
        capture->content = content_from_record(record->content);
        return g_steal_pointer(&capture);
    }

    if (!vm_open_disk(vm, record->disk_id, error))
        return NULL;
    if (vm->run)
        run_pool_expect(vm->platform->pool, record->profile);
    if (!vm->run)
        disk_seal(vm->disk);
    else if (!take_memory(capture, mode, error))
        return NULL;
    if (!disk_ingest(vm->disk, capture->ingest, &capture->content.disk, error))
        return NULL;
    return g_steal_pointer(&capture);
}

bool capture_prepare_launch(Capture *capture, const Record__Profile *profile, size_t count,
                            Launch **launch, GError **error)
{
    *launch = NULL;
    if (!capture->changed || capture->changed->count > launch_max_patch_pages(count))
        return true;
    Platform *platform = capture->vm->platform;
    g_autoptr(MemoryImage) memory =
        memory_cache_find(platform->memory_cache, &capture->image, capture->changed);
    if (!memory)
        return true;

    /* The disk server reads only what is committed. */
    Tree base = disk_base(capture->vm->disk);
    if (!tree_equal(&base, &capture->content.disk) &&
        !records_commit(platform->store, NULL, capture->ingest, error))
        return false;
    *launch = launch_new(platform, profile);
    (*launch)->memory = g_steal_pointer(&memory);
    (*launch)->devices = g_bytes_ref(capture->devices);
    (*launch)->network = g_bytes_ref(capture->network);
    (*launch)->has_placeholders = capture->content.has_placeholders;
    return launch_admit(*launch, platform, count, error);
}

static bool store_bytes(Capture *capture, GBytes *bytes, Tree *out, GError **error)
{
    return tree_from_bytes(capture->ingest, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes),
                           out, error);
}

bool capture_store(Capture *capture, GError **error)
{
    const RamPages *changed = capture->changed;
    Content *content = &capture->content;
    return !changed || (tree_update(capture->ingest, &capture->image, changed->numbers,
                                    changed->pages, changed->count, &content->memory, error) &&
                        store_bytes(capture, capture->devices, &content->devices, error) &&
                        store_bytes(capture, capture->network, &content->network, error));
}

void capture_rebase_disk(Capture *capture)
{
    /* On failure the disk keeps its overlays, and reads the same. */
    g_autoptr(GError) error = NULL;
    if (capture->vm->disk && !disk_rebase(capture->vm->disk, &error))
        g_warning("%s", error->message);
}

void capture_free(Capture *capture)
{
    g_autoptr(GError) error = NULL;
    if (!let_go(capture, &error))
        g_warning("cannot let VM %s run on: %s", capture->vm->id, error->message);
    g_clear_pointer(&capture->changed, ram_pages_unref);
    g_clear_pointer(&capture->devices, g_bytes_unref);
    g_clear_pointer(&capture->network, g_bytes_unref);
    ingest_free(capture->ingest);
    rush_end(capture->rush);
    g_free(capture);
}

/* A capture pauses the guest only while its changed pages are copied out. Hashing, compressing and
 * committing come after. If much has changed, most of it is stored before the pause instead, which
 * then copies only what has changed again.
 *
 * Pausing stops the CPUs and drains the disk, but QEMU still moves bytes between the agent's socket
 * and the guest's RAM. If it did so between saving the devices and copying RAM, the two would
 * disagree about the port's queues, and the snapshot would not load. So the link is held, and QEMU
 * is made to take what it has been sent. */
#include "engine/vm/capture.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/records.h"
#include "snapshot/profile.h"

enum {
    /* QEMU reads 4 KiB of a socket in each iteration of its loop. Half of that is a safe count. */
    BYTES_PER_ITERATION = 2048,
    /* In one iteration it notices that a socket has data or room, and by the next it has acted. */
    LAST_ITERATIONS = 2,
    /* Up to here a capture keeps a copy of all that changed, from which forks start at once. */
    MAX_COPIED_PAGES = (256 << 20) / PAGE_BYTES,
    /* Even an idle guest soon writes this much to a fresh memory image. */
    UNAVOIDABLE_PAGES = (12 << 20) / PAGE_BYTES,
    /* A VM that is far from its image moves at once, and a nearer one after some captures. */
    MAX_WASTED_PAGES = (32 << 20) / PAGE_BYTES,
};

/* Pausing */

static int unread_bytes(const QemuProcess *process)
{
    int bytes = 0;
    ioctl(process->agent_fd, SIOCOUTQ, &bytes);
    return bytes;
}

/* Afterwards QEMU has read everything, or has no room in the paused guest for the rest. */
static bool settle_agent_port(const QemuProcess *process, GError **error)
{
    for (int iterations = unread_bytes(process) / BYTES_PER_ITERATION + 1;
         iterations > 0 && unread_bytes(process) > 0; iterations--)
        if (!machine_await_loop_iteration(process->machine, error))
            return false;
    for (int iterations = LAST_ITERATIONS; iterations > 0; iterations--)
        if (!machine_await_loop_iteration(process->machine, error))
            return false;
    return true;
}

/* From the return of this to unpause_guest(), nothing writes to the guest's RAM or its disk. */
static bool pause_guest(Vm *vm, GError **error)
{
    link_hold(vm->link);
    return machine_pause(vm->process->machine, error) && fault_check("vm.paused", error) &&
           settle_agent_port(vm->process, error);
}

/* Follows every pause_guest(), even one that failed, and even if the VM has been halted since. */
static bool unpause_guest(Vm *vm, GError **error)
{
    fault_point("vm.unpause");
    bool resumed = !vm->process || machine_resume(vm->process->machine, error);
    link_release(vm->link);
    return resumed;
}

/* Captures */

static bool resume_if_held(Capture *capture, GError **error)
{
    if (!capture->holding)
        return true;
    capture->holding = false;
    return unpause_guest(capture->vm, error);
}

void capture_end_hold(Capture *capture)
{
    g_assert(!capture->vm->process);
    resume_if_held(capture, NULL);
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

static bool copy_while_paused(Capture *capture, CaptureMode mode, GError **error)
{
    Vm *vm = capture->vm;
    const QemuProcess *process = vm->process;
    auto_fd int devices_fd = machine_make_devices_file(process->machine, error);
    g_autoptr(RamPages) room = devices_fd >= 0 ? ram_make_room(process->ram, error) : NULL;
    if (!room)
        return false;
    /* So that the pause, which flushes too, finds nothing to do. A snapshot needs no flush to
     * succeed, only that no write was lost. */
    disk_flush(vm->disk, NULL);
    if (!check_disk(vm, error))
        return false;

    capture->holding = true;
    int64_t paused_at_us = g_get_monotonic_time();
    if (!pause_guest(vm, error) || !fault_check("capture.paused", error))
        return false;
    machine_begin_save(process->machine);
    capture->network = network_save(vm->network);
    capture->changed = ram_copy_changed(process->ram, room, error);
    if (capture->changed)
        capture->devices = machine_finish_save(process->machine, devices_fd, error);
    if (!capture->devices)
        return false;
    disk_seal(vm->disk);
    fault_point("capture.copied");
    if (mode == CAPTURE_AND_RESUME && !resume_if_held(capture, error))
        return false;
    capture->pause_us = g_get_monotonic_time() - paused_at_us;
    histogram_add(&vm->platform->meters->pauses, capture->pause_us);
    return true;
}

static bool take_memory(Capture *capture, CaptureMode mode, GError **error)
{
    Vm *vm = capture->vm;
    Ram *ram = vm->process->ram;
    size_t least_pages = vm->process->has_pinned_pages ? SIZE_MAX : MAX_COPIED_PAGES;
    bool copied = ram_store_ahead(ram, least_pages, capture->ingest, &capture->image,
                                  &capture->changed_pages, error) &&
                  copy_while_paused(capture, mode, error);
    ram_end_storing_ahead(ram);
    if (!copied)
        return false;
    capture->changed_pages = MAX(capture->changed_pages, capture->changed->count);
    capture->content.has_placeholders = vm_has_secrets(vm);
    return trail_mark(vm->trail, &capture->audit_position, error);
}

Capture *capture_take(Vm *vm, const Record__Vm *record, CaptureMode mode, GError **error)
{
    g_autoptr(Capture) capture = g_new(Capture, 1);
    *capture = (Capture){.ingest = ingest_new(home_store(vm->platform->home)), .vm = vm};
    capture->foreground = foreground_enter(vm->platform->foreground);
    if ((!vm->process || record->content) &&
        !trail_mark(vm->trail, &capture->audit_position, error))
        return NULL;
    if (record->content) {
        capture->content = content_from_record(record->content);
        return g_steal_pointer(&capture);
    }

    const Record__Profile *profile = vm->launch ? &vm->launch->profile : record->profile;
    if ((vm->process && !profile_check_savable(profile, error)) ||
        !vm_open_disk(vm, record->disk_id, error))
        return NULL;
    if (vm->process)
        qemu_pool_expect(vm->platform->pool, record->profile, 1);
    if (!vm->process)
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
        memory_cache_find(home_memory_cache(platform->home), &capture->image, capture->changed);
    if (!memory)
        return true;

    /* The disk server reads only what is committed. */
    Tree base = disk_base(capture->vm->disk);
    if (!tree_equal(&base, &capture->content.disk) &&
        !records_commit(home_store(platform->home), NULL, capture->ingest, error))
        return false;
    *launch = launch_new(platform, profile);
    (*launch)->memory = g_steal_pointer(&memory);
    (*launch)->devices = g_bytes_ref(capture->devices);
    (*launch)->network = g_bytes_ref(capture->network);
    (*launch)->has_placeholders = capture->content.has_placeholders;
    launch_read_ahead(*launch);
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
    if (!resume_if_held(capture, &error))
        g_warning("cannot let VM %s run on: %s", capture->vm->id, error->message);
    g_clear_pointer(&capture->changed, ram_pages_unref);
    g_clear_pointer(&capture->devices, g_bytes_unref);
    g_clear_pointer(&capture->network, g_bytes_unref);
    ingest_free(capture->ingest);
    foreground_leave(capture->foreground);
    g_free(capture);
}

/* Memory moves */

void vm_count_copied_pages(Vm *vm, const Tree *memory, size_t copied_pages)
{
    QemuProcess *process = vm->process;
    if (copied_pages <= UNAVOIDABLE_PAGES || process->has_pinned_pages)
        return;
    process->wasted_pages += copied_pages - UNAVOIDABLE_PAGES;
    if (process->wasted_pages <= MAX_WASTED_PAGES)
        return;

    Tree trees[] = {*ram_image(process->ram), *memory};
    MemoryMove move = {trees[0], trees[1], pin_new(home_store(process->home), trees, 2)};
    g_clear_pointer(&process->planned_move, memory_move_free);
    process->planned_move = g_memdup2(&move, sizeof move);
    vm->has_planned_move = true;
    vm_notify(vm, VM_EVENT_MOVE_PLANNED);
}

bool vm_can_move_memory(Vm *vm, const MemoryMove *move)
{
    return vm_state(vm) == VM_RUNNING && !vm_is_stalled(vm) &&
           vm->process->wasted_pages > MAX_WASTED_PAGES &&
           tree_equal(ram_image(vm->process->ram), &move->from);
}

bool vm_move_memory(Vm *vm, const MemoryImage *image, const TreeDiff *between, GError **error)
{
    disk_flush(vm->disk, NULL); /* so that the pause need not */
    /* If the agent's socket closed, QEMU would tell the guest, paused or not. */
    bool moved = pause_guest(vm, error) && fault_check("move.paused", error) &&
                 ram_move(vm->process->ram, image, between, vm->process->agent_fd, error);
    fault_point("move.mapped");
    vm->process->wasted_pages = 0;
    return unpause_guest(vm, moved ? error : NULL) && moved;
}

/* The guest is paused only while its changed pages are copied out. Hashing, compressing and
 * committing come after.
 *
 * Pausing stops the CPUs and drains the disk, but QEMU still moves bytes between the agent's socket
 * and the guest's RAM. If it did so between saving the devices and copying RAM, the two would
 * disagree about the port's queues, and the snapshot would not load. So the link is held, and QEMU
 * is made to take what it has been sent before anything is saved. */
#include "engine/vm/capture.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

enum {
    /* QEMU reads 4 KiB of a socket at each turn of its loop. Half of that is a safe count. */
    BYTES_PER_TURN = 2048
};

static int unread_bytes(const Run *run)
{
    int bytes = 0;
    ioctl(run->agent_fd, SIOCOUTQ, &bytes);
    return bytes;
}

/* Afterwards QEMU has read everything, or has no room in the paused guest for the rest. */
static bool settle_agent_input(const Run *run, GError **error)
{
    for (int turns = unread_bytes(run) / BYTES_PER_TURN + 1; turns > 0 && unread_bytes(run) > 0;
         turns--)
        if (!machine_turn_loop(run->machine, error))
            return false;
    return true;
}

static bool let_go(Capture *capture, GError **error)
{
    Vm *vm = capture->vm;
    if (!capture->holding)
        return true;
    capture->holding = false;
    bool resumed = !vm->run || machine_resume(vm->run->machine, error);
    link_release(vm->link);
    return resumed;
}

static bool take_bytes(Capture *capture, GBytes *bytes, Tree *out, GError **error)
{
    return tree_from_bytes(capture->ingest, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes),
                           out, error);
}

static bool take_memory(Capture *capture, CaptureMode mode, GError **error)
{
    Vm *vm = capture->vm;
    const Run *run = vm->run;
    g_autoptr(Ram) ram = vm_open_ram(vm, error);
    if (!ram)
        return false;
    /* Only so that the pause, which flushes too, finds nothing to do. A disk that cannot be flushed
     * needs its snapshot all the more. */
    disk_flush(vm->disk, NULL);

    link_hold(vm->link);
    capture->holding = true;
    int64_t paused_at_us = g_get_monotonic_time();
    if (!machine_pause(run->machine, error) || !settle_agent_input(run, error))
        return false;
    g_autoptr(GBytes) devices = machine_save_devices(run->machine, error);
    g_autoptr(RamPages) changed = devices ? ram_copy_changed(ram, error) : NULL;
    if (!changed)
        return false;
    g_autoptr(GBytes) network = network_save(vm->network);
    disk_seal(vm->disk);
    if (mode == CAPTURE_AND_RESUME && !let_go(capture, error))
        return false;
    capture->pause_us = g_get_monotonic_time() - paused_at_us;

    Content *content = &capture->content;
    content->has_placeholders = vm_has_secrets(vm);
    return trail_mark(vm->trail, &capture->audit_position, error) &&
           tree_update(capture->ingest, &run->memory, changed->numbers, changed->pages,
                       changed->count, &content->memory, error) &&
           take_bytes(capture, devices, &content->devices, error) &&
           take_bytes(capture, network, &content->network, error);
}

Capture *capture_take(Vm *vm, const Record__Vm *record, CaptureMode mode, GError **error)
{
    g_autoptr(Capture) capture = g_new(Capture, 1);
    *capture = (Capture){.ingest = ingest_new(vm->platform->store), .vm = vm};
    if (!vm->run && !trail_mark(vm->trail, &capture->audit_position, error))
        return NULL;
    if (record->content) {
        capture->content = content_from_record(record->content);
        return g_steal_pointer(&capture);
    }

    if (!vm_open_disk(vm, record->disk_id, error))
        return NULL;
    if (!vm->run)
        disk_seal(vm->disk);
    else if (!take_memory(capture, mode, error))
        return NULL;
    if (!disk_ingest(vm->disk, capture->ingest, &capture->content.disk, error))
        return NULL;
    return g_steal_pointer(&capture);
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
    ingest_free(capture->ingest);
    g_free(capture);
}

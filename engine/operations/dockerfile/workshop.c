#include "engine/operations/dockerfile/workshop.h"

#include "engine/core/scratch.h"
#include "engine/operations/images/accelerator.h"

/* The last of a kernel's options counts. */
#define KERNEL_OPTIONS " init=none hostname=build"

enum {
    ANSWER_TIMEOUT_MS = 120 * 1000,
    /* It writes out all that the step left in the guest's memory. */
    SETTLE_TIMEOUT_MS = 30 * 60 * 1000,
};

Workshop *workshop_open(Engine *engine, const Record__Profile *profile, const Tree *disk,
                        Task *task, GError **error)
{
    Record__Boot boot = *profile->boot;
    g_autofree char *command_line = g_strconcat(boot.command_line, KERNEL_OPTIONS, NULL);
    boot.command_line = command_line;
    Record__Profile bare = *profile;
    bare.boot = &boot;
    if (!driver_start(engine_driver(engine), error) ||
        !accelerator_choose(engine, &bare, disk, task, error))
        return NULL;
    g_autoptr(Launch) launch = launch_prepare(engine_platform(engine), &bare, NULL, 1, task, error);
    g_autoptr(ScratchVm) vm = launch ? scratch_vm_new(engine, disk, error) : NULL;
    if (!vm)
        return NULL;
    vm->notify = scratch_vm_fail_on_stall;
    /* With no event and no identity, this runs no hook and writes no file. */
    if (!guest_start(vm, launch, NULL, NULL, task, error) ||
        !link_prepare(vm->link, &(Preparation){.reseeds = true}, ANSWER_TIMEOUT_MS, task, error))
        return NULL;
    Workshop *workshop = g_new(Workshop, 1);
    *workshop = (Workshop){.vm = g_steal_pointer(&vm), .task = task};
    return workshop;
}

void workshop_free(Workshop *workshop)
{
    scratch_vm_free(workshop->vm);
    g_strfreev(workshop->apt_variables);
    g_free(workshop);
}

static bool settle(Workshop *workshop, GError **error)
{
    Agent__Empty empty = AGENT__EMPTY__INIT;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_SETTLE;
    request.settle = &empty;
    void *reply = link_call(workshop->vm->link, &request, &agent__empty__descriptor,
                            SETTLE_TIMEOUT_MS, workshop->task, error);
    protobuf_c_message_free_unpacked(reply, NULL);
    return reply != NULL;
}

bool workshop_capture(Workshop *workshop, Ingest *ingest, Tree *disk, GError **error)
{
    Vm *vm = workshop->vm;
    if (!settle(workshop, error) || !machine_pause(vm->process->machine, error))
        return false;
    disk_seal(vm->disk);
    return machine_resume(vm->process->machine, error) &&
           disk_ingest(vm->disk, ingest, disk, error);
}

bool workshop_rebase(Workshop *workshop, GError **error)
{
    return disk_rebase(workshop->vm->disk, error);
}

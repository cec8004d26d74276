#include "engine/operations/images/accelerator.h"

#include "engine/core/scratch.h"

#define KVM RECORD__ACCELERATOR__ACCELERATOR_KVM
#define TCG RECORD__ACCELERATOR__ACCELERATOR_TCG

enum {
    /* Long enough for the agent to answer even under emulation. */
    PROBE_TIMEOUT_MS = 15 * 1000,
    PROBE_MEMORY_BYTES = 256 << 20,
};

KvmVerdict accelerator_verdict(Engine *engine, char **reason)
{
    KvmVerdict verdict = kvm_verdict(engine_driver(engine), reason);
    if (verdict != KVM_UNTRIED)
        engine_set_accelerator(engine, verdict == KVM_WORKS ? KVM : TCG);
    return verdict;
}

bool accelerator_check(Engine *engine, Record__Accelerator wanted, GError **error)
{
    g_autofree char *reason = NULL;
    return wanted != KVM || accelerator_verdict(engine, &reason) != KVM_UNUSABLE ||
           fail(error, TINE_ERROR_WRONG_STATE, "KVM does not work here: %s; use --accel tcg",
                reason);
}

/* Boots a guest, and sets `*cause` if its agent does not answer. */
static bool try_guest(Engine *engine, const Record__Profile *profile, const Tree *disk, Task *task,
                      GError **cause, GError **error)
{
    g_autoptr(Launch) launch =
        launch_prepare(engine_platform(engine), profile, NULL, 1, task, error);
    g_autoptr(ScratchVm) vm = launch ? scratch_vm_new(engine, disk, error) : NULL;
    if (!vm)
        return false;
    /* The guest is asked nothing else, so its start is never finished. */
    if (vm_begin_start(vm, launch, NULL, cause))
        link_ping(vm->link, PROBE_TIMEOUT_MS, task, cause);
    return task_check(task, error);
}

static bool probe(Engine *engine, Record__Profile profile, const Tree *disk, Task *task,
                  GError **error)
{
    task_report(task, "Testing KVM", 0, 0);
    profile.accelerator = KVM;
    profile.memory_bytes = PROBE_MEMORY_BYTES;
    profile.cpus = 1;
    profile.keeps_cpu_model = false;
    g_autoptr(GError) cause = NULL;
    if (!try_guest(engine, &profile, disk, task, &cause, error))
        return false;
    /* A host that has run out of something says nothing about KVM. */
    if (g_error_matches(cause, TINE_ERROR, TINE_ERROR_EXHAUSTED))
        return fail(error, TINE_ERROR_EXHAUSTED, "cannot test KVM: %s", cause->message);
    if (cause)
        fail_context(&cause, "a test guest did not boot on it");
    return kvm_set_verdict(engine_driver(engine), cause ? cause->message : NULL, error);
}

bool accelerator_choose(Engine *engine, Record__Profile *profile, const Tree *disk, Task *task,
                        GError **error)
{
    if (profile->accelerator == TCG)
        return true;
    g_autoptr(Lock) lock =
        lock_take(engine_locks(engine), (LockKey){LOCK_KVM_PROBE, NULL}, task, error);
    if (!lock ||
        (accelerator_verdict(engine, NULL) == KVM_UNTRIED &&
         !probe(engine, *profile, disk, task, error)) ||
        !accelerator_check(engine, profile->accelerator, error))
        return false;
    profile->accelerator = accelerator_verdict(engine, NULL) == KVM_WORKS ? KVM : TCG;
    return true;
}

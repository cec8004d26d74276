#include "engine/operations/images/accelerator.h"

#include "engine/core/scratch.h"
#include "engine/vm/capture.h"

#define KVM RECORD__ACCELERATOR__ACCELERATOR_KVM
#define TCG RECORD__ACCELERATOR__ACCELERATOR_TCG

enum {
    /* Long enough for the agent to answer even under emulation. */
    PROBE_TIMEOUT_MS = 15 * 1000,
    /* For a user who has asked for KVM, and so has no use for a quick no. */
    PATIENT_PROBE_TIMEOUT_MS = 300 * 1000,
    PROBE_MEMORY_BYTES = 256 << 20,
};

KvmVerdict accelerator_verdict(Engine *engine, char **reason)
{
    KvmVerdict verdict = kvm_verdict(engine_driver(engine), reason);
    if (verdict != KVM_UNTRIED)
        engine_set_accelerator(engine, verdict == KVM_WORKS ? KVM : TCG);
    return verdict;
}

static bool fail_without_kvm(const char *reason, GError **error)
{
    return fail(error, TINE_ERROR_WRONG_STATE, "KVM does not work here: %s; use --accel tcg",
                reason);
}

bool accelerator_check(Engine *engine, Record__Accelerator wanted, GError **error)
{
    g_autofree char *reason = NULL;
    return wanted != KVM || accelerator_verdict(engine, &reason) != KVM_UNUSABLE ||
           fail_without_kvm(reason, error);
}

typedef struct {
    Engine *engine;
    Task *task;
    unsigned timeout_ms;
    ScratchVm *vm;
} Probe;

/* The guest is asked for nothing but an answer. */
static bool start_guest(const Probe *probe, const Launch *launch, GError **error)
{
    if (!vm_begin_start(probe->vm, launch, NULL, error))
        return false;
    bool answered = link_ping(probe->vm->link, probe->timeout_ms, probe->task, error);
    return vm_finish_start(probe->vm, answered, error);
}

/* Some hypervisors run a guest well, and lose part of its CPU's state when it is saved. */
static bool capture_and_restore(const Probe *probe, const Launch *boot, GError **error)
{
    Record__Vm record = RECORD__VM__INIT;
    record.profile = (Record__Profile *)&boot->profile;
    g_autoptr(Capture) capture = capture_take(probe->vm, &record, CAPTURE_AND_HOLD, error);
    if (!capture)
        return false;
    vm_halt(probe->vm, NULL);
    capture_end_hold(capture);

    Platform *platform = engine_platform(probe->engine);
    g_autoptr(Launch) launch = launch_new(platform, &boot->profile);
    launch->devices = g_bytes_ref(capture->devices);
    launch->memory =
        memory_cache_find(home_memory_cache(platform->home), &capture->image, capture->changed);
    if (!launch->memory)
        return fail(error, TINE_ERROR_EXHAUSTED, "its memory image has been removed");
    return launch_admit(launch, platform, 1, error) && start_guest(probe, launch, error);
}

/* Sets `*cause` if the guest fails. */
static bool try_guest(Probe *probe, const Record__Profile *profile, const Tree *disk,
                      GError **cause, GError **error)
{
    g_autoptr(Launch) launch =
        launch_prepare(engine_platform(probe->engine), profile, NULL, 1, probe->task, error);
    g_autoptr(ScratchVm) vm = launch ? scratch_vm_new(probe->engine, disk, error) : NULL;
    if (!vm)
        return false;
    probe->vm = vm;
    if (!start_guest(probe, launch, cause))
        fail_context(cause, "a test guest did not boot on it");
    else if (!capture_and_restore(probe, launch, cause))
        fail_context(cause, "a test guest could not be saved and restored on it");
    return task_check(probe->task, error);
}

static bool probe_kvm(Engine *engine, Record__Profile profile, const Tree *disk, Task *task,
                      GError **error)
{
    task_report(task, "Testing KVM", 0, 0);
    Probe probe = {engine, task,
                   profile.accelerator == KVM ? PATIENT_PROBE_TIMEOUT_MS : PROBE_TIMEOUT_MS, NULL};
    profile.accelerator = KVM;
    profile.memory_bytes = PROBE_MEMORY_BYTES;
    profile.cpus = 1;
    profile.keeps_cpu_model = profile.nested = false;
    g_autoptr(GError) cause = NULL;
    if (!kvm_set_verdict(engine_driver(engine), KVM_UNTRIED, NULL, error) ||
        !try_guest(&probe, &profile, disk, &cause, error))
        return false;
    /* A host that has run out of something says nothing about KVM. */
    if (g_error_matches(cause, TINE_ERROR, TINE_ERROR_EXHAUSTED))
        return fail(error, TINE_ERROR_EXHAUSTED, "cannot test KVM: %s", cause->message);
    if (!cause)
        return kvm_set_verdict(engine_driver(engine), KVM_WORKS, NULL, error);
    KvmVerdict verdict = cause->code == TINE_ERROR_TIMEOUT ? KVM_SLOW : KVM_UNUSABLE;
    return kvm_set_verdict(engine_driver(engine), verdict, cause->message, error);
}

bool accelerator_choose(Engine *engine, Record__Profile *profile, const Tree *disk, Task *task,
                        GError **error)
{
    if (profile->accelerator == TCG)
        return true;
    g_autoptr(Lock) lock =
        lock_take(engine_locks(engine), (LockKey){LOCK_KVM_PROBE, NULL}, task, error);
    if (!lock)
        return false;
    KvmVerdict verdict = accelerator_verdict(engine, NULL);
    bool is_required = profile->accelerator == KVM;
    if ((verdict == KVM_UNTRIED || (verdict == KVM_SLOW && is_required)) &&
        !probe_kvm(engine, *profile, disk, task, error))
        return false;

    g_autofree char *reason = NULL;
    profile->accelerator = accelerator_verdict(engine, &reason) == KVM_WORKS ? KVM : TCG;
    return !is_required || profile->accelerator == KVM || fail_without_kvm(reason, error);
}

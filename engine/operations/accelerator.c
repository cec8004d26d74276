#include "engine/operations/accelerator.h"

#include "cow-store/base/id.h"

#define ANY RECORD__ACCELERATOR__ACCELERATOR_ANY
#define KVM RECORD__ACCELERATOR__ACCELERATOR_KVM
#define TCG RECORD__ACCELERATOR__ACCELERATOR_TCG

/* In the home: the id of the host's boot, a newline, and why KVM does not work, if it does not. */
#define VERDICT_FILE "kvm-verdict"
#define NOT_OFFERED "QEMU's user cannot use /dev/kvm"

enum {
    /* The agent answers in about a second on KVM, and in several even under emulation. */
    PROBE_TIMEOUT_MS = 15 * 1000,
    PROBE_MEMORY_BYTES = 256 << 20,
};

static bool kvm_is_offered(Engine *engine)
{
    Board board;
    return hypervisor_choose_board(engine->platform->hypervisor, KVM, &board, NULL);
}

static bool fail_without_kvm(const char *reason, GError **error)
{
    return fail(error, TINE_ERROR_WRONG_STATE, "KVM does not work here: %s; use --accel tcg",
                reason);
}

bool accelerator_check_offered(Engine *engine, Record__Accelerator wanted, GError **error)
{
    return wanted != KVM || kvm_is_offered(engine) || fail_without_kvm(NOT_OFFERED, error);
}

static Record__Accelerator read_verdict(Engine *engine, char **reason)
{
    if (!kvm_is_offered(engine)) {
        *reason = g_strdup(NOT_OFFERED);
        return TCG;
    }
    g_autofree char *path = platform_path(engine->platform, VERDICT_FILE, NULL);
    g_autofree char *heading = g_strconcat(host_boot_id(), "\n", NULL);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL) || !g_str_has_prefix(text, heading))
        return ANY;
    if (g_str_equal(text, heading))
        return KVM;
    *reason = g_strdup(text + strlen(heading));
    return TCG;
}

Record__Accelerator accelerator_known(Engine *engine, char **reason)
{
    return engine->accelerator = read_verdict(engine, reason);
}

/* Writes the verdict. Fails only if there was no fair try. */
static bool probe(Engine *engine, Record__Profile profile, const Tree *disk, Task *task,
                  GError **error)
{
    task_report(task, "Testing KVM", 0, 0);
    profile.accelerator = KVM;
    profile.memory_bytes = PROBE_MEMORY_BYTES;
    profile.cpus = 1;
    g_autoptr(Launch) launch = launch_prepare(engine->platform, &profile, NULL, 1, task, error);
    g_autoptr(ScratchVm) vm = launch ? vm_new_scratch(engine->platform, disk, error) : NULL;
    if (!vm)
        return false;

    g_autoptr(GError) cause = NULL;
    if (!vm_launch(vm, launch, &cause) || !link_ping(vm->link, PROBE_TIMEOUT_MS, task, &cause))
        fail_context(&cause, "a test guest did not boot on it");
    g_autofree char *path = platform_path(engine->platform, VERDICT_FILE, NULL);
    g_autofree char *text = g_strconcat(host_boot_id(), "\n", cause ? cause->message : "", NULL);
    return task_check(task, error) && g_file_set_contents(path, text, -1, error);
}

bool accelerator_choose(Engine *engine, Record__Profile *profile, const Tree *disk, Task *task,
                        GError **error)
{
    if (profile->accelerator == TCG)
        return true;
    g_autoptr(Turn) turn = turn_take(engine->turns, VERDICT_FILE, task, error);
    g_autofree char *reason = NULL;
    if (!turn)
        return false;
    Record__Accelerator known = accelerator_known(engine, &reason);
    if (known == ANY) {
        if (!probe(engine, *profile, disk, task, error))
            return false;
        known = accelerator_known(engine, &reason);
    }
    if (known != KVM && profile->accelerator == KVM)
        return fail_without_kvm(reason, error);
    profile->accelerator = known == KVM ? KVM : TCG;
    return true;
}

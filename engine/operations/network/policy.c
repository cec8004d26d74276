#include "engine/operations/network/policy.h"

#include "cow-store/base/fault.h"
#include "engine/core/job.h"
#include "engine/vm/guest.h"

Vault *engine_vault(Engine *engine)
{
    return home_vault(engine_home(engine));
}

bool policy_check_added(Engine *engine, const Record__Policy *added, GError **error)
{
    g_autoptr(Policy) policy = policy_new(NULL, NULL, added, error);
    if (!policy)
        return false;
    for (const char *const *name = policy_secret_names(policy); *name; name++)
        if (!vault_require(engine_vault(engine), *name, error))
            return false;
    return true;
}

Policy *policy_inherit(Engine *engine, const Record__Entry *source, const PolicyOptions *options,
                       GError **error)
{
    g_autofree Record__Policy *inherited = catalog_current_policy(engine_catalog(engine), source);
    Record__Policy closed = RECORD__POLICY__INIT;
    closed.pcap = inherited && inherited->pcap;
    return policy_new(options->no_network ? &closed : inherited, NULL, &options->added, error);
}

void policy_note(Vm *vm, bool is_new)
{
    const Record__Policy *policy = policy_record(vm->policy);
    g_autoptr(GString) flags = g_string_new(NULL);
    for (size_t i = 0; i < policy->n_allow; i++)
        g_string_append_printf(flags, " --allow %s", policy->allow[i]);
    for (size_t i = 0; i < policy->n_secrets; i++)
        g_string_append_printf(flags, " --secret %s", policy->secrets[i]);
    if (policy->pcap)
        g_string_append(flags, " --pcap");
    if (flags->len > 0 || !is_new)
        trail_note_lifecycle(vm->trail, "policy_changed", flags->len ? flags->str + 1 : "closed");
}

static bool tell_guest(Job *job, const Policy *policy, GError **error)
{
    job_begin_wait(job, PHASE_AWAITING_AGENT);
    bool told = guest_configure_secrets(job->vm, policy, job->task, error);
    job_end_wait(job);
    return told;
}

/* The catalog takes what is revoked from the VM's snapshots too. */
static bool commit_policy(Job *job, const Policy *policy, GError **error)
{
    const Record__Policy *former = job->entry->vm->policy;
    Record__Policy record = *policy_record(policy);
    record.revision = MAX(former ? former->revision : 0, FIRST_POLICY_REVISION) + 1;
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    draft.vm.policy = &record;
    return job_commit(job, &draft, error);
}

static bool change_policy(Job *job, const char *const *revoke, const Record__Policy *added,
                          GError **error)
{
    Vm *vm = job->vm;
    if (!revoke[0] && added->n_allow == 0 && added->n_secrets == 0 && !added->pcap)
        return true;
    if (!policy_check_added(job->engine, added, error))
        return false;
    g_autoptr(Policy) policy = policy_new(job->entry->vm->policy, revoke, added, error);
    if (!policy)
        return false;

    /* The guest is asked nothing unless it must be, and nothing before a revocation applies, so
     * that one that hangs can still be cut off. Otherwise it is told first: a placeholder is void
     * without the policy, so a crash in between leaves no half of the change. */
    bool secrets_change = added->n_secrets > 0 || !g_strv_equal(policy_secret_names(vm->policy),
                                                                policy_secret_names(policy));
    bool tells_guest = vm->process && secrets_change;
    if (tells_guest && !revoke[0] && !tell_guest(job, policy, error))
        return false;
    if (!commit_policy(job, policy, error))
        return false;
    task_persist(job->task);
    fault_point("policy.committed");

    vm_set_policy(vm, policy);
    policy_note(vm, false);
    return !tells_guest || !revoke[0] || tell_guest(job, policy, error) ||
           fail_context(error, "the new policy applies, but the guest has its old placeholders");
}

Entry *engine_change_policy(Engine *engine, const char *reference, const char *const *revoke,
                            const Record__Policy *added, Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, JOB_MODIFY, task, error);
    if (!job)
        return NULL;
    return job_result(job, change_policy(job, revoke, added, error), "change the policy of", error);
}

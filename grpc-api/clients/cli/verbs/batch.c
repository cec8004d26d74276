/* suspend, resume, stop and rm: the same request for several targets, in parallel. */
#include <stdlib.h>

#include "grpc-api/clients/cli/output/result.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"

#define STATE(name) (1U << TINE__V1__VM_STATE__VM_STATE_##name)
#define ANY_STATE (~0U)

enum {
    CALLS_AT_ONCE = 16
};

typedef struct {
    const char *method;
    const ProtobufCMessage *request;
    char **target;   /* the request's field for it */
    unsigned states; /* of the VMs that --label selects */
} Batch;

/* Whether an idle VM has been suspended yet is a matter of timing. So a VM that was suspended for
 * idleness (`dozing`) counts as running too. */
static unsigned states_of(const Tine__V1__Vm *vm)
{
    return (1U << MIN((unsigned)vm->state, 31)) | (vm->dozing ? STATE(RUNNING) : 0);
}

static GStrv targets_select(Invocation *invocation, unsigned states, GError **error)
{
    bool snapshots_too = invocation_has(invocation, "snapshots");
    Tine__V1__ListRequest request = TINE__V1__LIST_REQUEST__INIT;
    request.kinds = &(Tine__V1__Kind){TINE__V1__KIND__KIND_VM};
    request.n_kinds = snapshots_too ? 0 : 1;
    invocation_put_pairs(invocation, &request.base, "labels", "label");
    auto_message Tine__V1__ListResponse *listing = rpc_call(VMS, "List", &request.base, error);
    if (!listing)
        return NULL;
    GStrv targets = g_new0(char *, listing->n_vms + listing->n_snapshots + 1);
    char **next = targets;
    for (size_t i = 0; i < listing->n_vms; i++)
        if (states & states_of(listing->vms[i]))
            *next++ = g_strconcat("vm/", listing->vms[i]->id, NULL);
    for (size_t i = 0; snapshots_too && i < listing->n_snapshots; i++)
        *next++ = g_strconcat("snapshot/", listing->snapshots[i]->id, NULL);
    return targets;
}

static GStrv targets_find(Invocation *invocation, unsigned states, GError **error)
{
    bool selects = invocation_has(invocation, "label");
    if (selects == (invocation->count > 0)) {
        invocation_misuse(invocation, error, "%s needs either %s or --label",
                          invocation->command->name, invocation->command->arguments);
        return NULL;
    }
    if (selects)
        return targets_select(invocation, states, error);
    GStrv targets = g_new0(char *, invocation->count + 1);
    for (size_t i = 0, kept = 0; i < invocation->count; i++)
        if (!g_strv_contains((const char *const *)targets, invocation->arguments[i]))
            targets[kept++] = g_strdup(invocation->arguments[i]);
    return targets;
}

/* NOT_FOUND alone does not show that, since the call may have missed something else. */
static bool target_has_gone(char *target, const GError *failure)
{
    if (!g_error_matches(failure, TINE_ERROR, TINE_ERROR_NOT_FOUND))
        return false;
    g_autoptr(GError) error = NULL;
    auto_message Tine__V1__Resource *found = rpc_inspect(target, &error);
    return !found && g_error_matches(error, TINE_ERROR, TINE_ERROR_NOT_FOUND);
}

/* Goes on after a target fails, and reports each in the order given. What --label selected may have
 * gone since, as automatic snapshots do, and that is no failure. */
static bool batch_run(Invocation *invocation, const Batch *batch, GError **error)
{
    g_auto(GStrv) targets = targets_find(invocation, batch->states, error);
    if (!targets)
        return false;
    size_t count = g_strv_length(targets);
    g_autofree Rpc *rpcs = g_new0(Rpc, count);
    g_autoptr(GPtrArray) results = g_ptr_array_new_with_free_func((GDestroyNotify)message_free);

    for (size_t finished = 0, started = 0; finished < count; finished++) {
        for (; started < MIN(count, finished + CALLS_AT_ONCE); started++) {
            *batch->target = targets[started];
            /* Only the first can fail here, which is the one that connects. */
            if (!rpc_ask(&rpcs[started], VMS, batch->method, batch->request, error))
                return false;
        }
        Rpc *rpc = &rpcs[finished];
        g_autoptr(GError) failure = NULL;
        if (rpc_finish(rpc, &failure)) {
            g_ptr_array_add(results, g_steal_pointer(&rpc->response));
        } else if (!invocation_has(invocation, "label") ||
                   !target_has_gone(targets[finished], failure)) {
            text_report("%s", failure->message);
            invocation->status = EXIT_FAILURE;
        }
        rpc_clear(rpc);
    }
    result_print_all(invocation, results->pdata, results->len);
    return true;
}

static bool suspend_run(Invocation *invocation, GError **error)
{
    Tine__V1__SuspendRequest request = TINE__V1__SUSPEND_REQUEST__INIT;
    Batch batch = {"Suspend", &request.base, &request.vm, STATE(RUNNING)};
    return batch_run(invocation, &batch, error);
}

const Command command_suspend = {
    .name = "suspend",
    .arguments = "VM...",
    .summary = "Put VMs wholly in the store, and end their processes",
    .example = "tine suspend try-1 try-2",
    .options = OPTIONS(OPTION_LABEL("Every running or idle VM with this label"), &option_json),
    .most_arguments = SIZE_MAX,
    .run = suspend_run,
};

static bool resume_run(Invocation *invocation, GError **error)
{
    Tine__V1__ResumeRequest request = TINE__V1__RESUME_REQUEST__INIT;
    request.cold = invocation_has(invocation, "cold");
    unsigned states = STATE(SUSPENDED) | STATE(STOPPED) | (request.cold ? STATE(FAILED) : 0);
    Batch batch = {"Resume", &request.base, &request.vm, states};
    return batch_run(invocation, &batch, error);
}

const Command command_resume = {
    .name = "resume",
    .arguments = "VM...",
    .summary = "Start suspended VMs where they left off, or boot stopped ones",
    .example = "tine resume --label team=search",
    .options = OPTIONS(OPTION("cold", 0, NULL, "Boot the disk, and give up the memory"),
                       OPTION_LABEL("Every VM with this label that can resume"), &option_json),
    .most_arguments = SIZE_MAX,
    .run = resume_run,
};

static bool stop_run(Invocation *invocation, GError **error)
{
    Tine__V1__StopRequest request = TINE__V1__STOP_REQUEST__INIT;
    request.force = invocation_has(invocation, "force");
    Batch batch = {"Stop", &request.base, &request.vm, STATE(RUNNING)};
    return batch_run(invocation, &batch, error);
}

const Command command_stop = {
    .name = "stop",
    .arguments = "VM...",
    .summary = "Power VMs off, and keep their disks",
    .example = "tine stop dev",
    .options = OPTIONS(OPTION("force", 'f', NULL, "Cut the power without asking the guest"),
                       OPTION_LABEL("Every running or idle VM with this label"), &option_json),
    .most_arguments = SIZE_MAX,
    .run = stop_run,
};

static bool rm_run(Invocation *invocation, GError **error)
{
    if (invocation_has(invocation, "snapshots") && !invocation_has(invocation, "label"))
        return invocation_misuse(invocation, error, "--snapshots goes with --label");
    Tine__V1__RemoveRequest request = TINE__V1__REMOVE_REQUEST__INIT;
    request.force = invocation_has(invocation, "force");
    Batch batch = {"Remove", &request.base, &request.reference, ANY_STATE};
    return batch_run(invocation, &batch, error);
}

const Command command_rm = {
    .name = "rm",
    .arguments = "REF...",
    .summary = "Remove VMs, snapshots, images or recordings; what was made from them stays",
    .example = "tine rm --force try-1 try-2",
    .options = OPTIONS(OPTION("force", 'f', NULL, "Remove VMs that are running, too"),
                       OPTION_LABEL("Every VM with this label"),
                       OPTION("snapshots", 0, NULL, "With --label: every snapshot with it, too"),
                       &option_json),
    .most_arguments = SIZE_MAX,
    .run = rm_run,
};

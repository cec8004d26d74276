#include "grpc-api/clients/cli/verbs/creation.h"

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/common/output/text.h"

static bool accelerator_parse(const char *text, uint64_t *accelerator, GError **error)
{
    if (g_str_equal(text, "kvm"))
        *accelerator = TINE__V1__ACCELERATOR__ACCELERATOR_KVM;
    else if (g_str_equal(text, "tcg"))
        *accelerator = TINE__V1__ACCELERATOR__ACCELERATOR_TCG;
    else
        return fail(error, TINE_ERROR_INVALID, "'%s' is neither kvm nor tcg", text);
    return true;
}

const Option option_vm_name = {"name", 0, "NAME", "Name the VM (default: generated)", NULL};
const Option option_memory = {
    "memory", 0, "SIZE", "The VM's memory (default: 1G, or the snapshot's)", size_parse,
};
const Option option_cpus = {"cpus", 0, "N", "Its CPUs (default: 1, or the snapshot's)",
                            count_parse};
const Option option_cpu = {"cpu", 0, "MODEL", "Their model, by QEMU's name, such as EPYC", NULL};
const Option option_disk = {"disk", 0, "SIZE", "Its disk, which can only grow", size_parse};
const Option option_accel = {
    "accel", 0, "kvm|tcg", "Its accelerator (default: KVM if it works)", accelerator_parse,
};
const Option option_nested = {"nested", 0, NULL, "Let the guest use KVM itself", NULL};
const Option option_cold = {
    "cold", 0, NULL, "Boot the disk without the memory, which allows another size", NULL,
};

static bool on_event(const void *response, void *data, GError **error)
{
    const Tine__V1__CreateEvent *event = response;
    Creation *creation = data;
    if (creation->vm)
        return true;
    if (event->event_case == TINE__V1__CREATE_EVENT__EVENT_VM) {
        creation->vm = message_copy(&event->vm->base);
    } else if (event->event_case == TINE__V1__CREATE_EVENT__EVENT_PROGRESS) {
        if (!creation->progress)
            creation->progress = progress_new(PROGRESS_STEPS);
        progress_update(creation->progress, event->progress->step, event->progress->done,
                        event->progress->total);
    }
    return true;
}

static bool creation_await(Creation *creation, const Invocation *invocation, GError **error)
{
    while (creation->rpc.call && !creation->vm)
        g_main_context_iteration(NULL, true);
    bool had_steps = creation->progress != NULL;
    g_clear_pointer(&creation->progress, progress_free);
    const Tine__V1__Vm *vm = creation->vm;
    if (!vm)
        return rpc_finish(&creation->rpc, error) &&
               fail(error, TINE_ERROR_FAILED, "the engine ended the call without a VM");
    if (had_steps && !invocation_has(invocation, "accel") && vm->machine &&
        vm->machine->accelerator == TINE__V1__ACCELERATOR__ACCELERATOR_TCG)
        text_report("'%s' runs on TCG, which is slower than KVM; 'tine doctor' says why", vm->name);
    return true;
}

bool creation_start(Creation *creation, Invocation *invocation, const char *method, char *source,
                    GError **error)
{
    Tine__V1__CreateRequest request = TINE__V1__CREATE_REQUEST__INIT;
    request.source = source;
    request.name = invocation_text(invocation, "name");
    request.memory_bytes = invocation_number(invocation, "memory");
    request.cpus = (uint32_t)invocation_number(invocation, "cpus");
    request.cpu_model = invocation_text(invocation, "cpu");
    request.disk_bytes = invocation_number(invocation, "disk");
    request.accelerator = (Tine__V1__Accelerator)invocation_number(invocation, "accel");
    request.nested = invocation_has(invocation, "nested");
    request.cold = invocation_has(invocation, "cold");
    Tine__V1__Policy policy = policy_from_options(invocation);
    request.policy = &policy;
    request.no_network = invocation_has(invocation, "no-network");
    Tine__V1__Schedule schedule;
    request.schedule = schedule_from_options(invocation, &schedule);
    request.no_idle_suspend = schedule_option_is_off(invocation, &option_idle_suspend);
    invocation_put_pairs(invocation, &request.base, "labels", "label");

    *creation = (Creation){.rpc = {.receive = on_event, .data = creation}};
    return rpc_ask(&creation->rpc, VMS, method, &request.base, error) &&
           creation_await(creation, invocation, error);
}

void creation_clear(Creation *creation)
{
    rpc_clear(&creation->rpc);
    message_clear(&creation->vm);
}

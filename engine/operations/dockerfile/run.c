/* RUN. */
#include "engine/audit/logbook.pb-c.h"
#include "engine/audit/watch.h"
#include "engine/link/conversation.h"
#include "engine/operations/dockerfile/mirror-access.h"
#include "engine/operations/dockerfile/workshop.h"

/* It is in memory, so the image does not keep it. */
#define APT_SETTINGS_FOLDER "/dev"
#define APT_SETTINGS_NAME "tine-apt.conf"

static bool open_network(Workshop *workshop, const Record__Policy *asked, GError **error)
{
    g_autofree char *settings = NULL;
    g_autoptr(Policy) policy = mirror_access_open(asked, &settings, workshop->task, error);
    if (!policy)
        return false;
    vm_set_policy(workshop->vm, policy);
    workshop->has_mirrors = true;
    if (!settings)
        return true;
    workshop->apt_variables =
        g_environ_setenv(NULL, "APT_CONFIG", APT_SETTINGS_FOLDER "/" APT_SETTINGS_NAME, true);
    return workshop_write(workshop, APT_SETTINGS_FOLDER, APT_SETTINGS_NAME, settings, error);
}

static void variable_free(void *data)
{
    g_free(((Agent__Variable *)data)->key);
    g_free(data);
}

/* A secret's placeholder is not hidden by an ARG or ENV of its name. */
static void add_variables(GPtrArray *variables, GStrv assignments, const Policy *policy)
{
    for (; assignments && *assignments; assignments++) {
        Agent__Variable *variable = g_new(Agent__Variable, 1);
        agent__variable__init(variable);
        variable->key = variable->value = g_strdup(*assignments);
        strsep(&variable->value, "=");
        if (g_strv_contains(policy_secret_names(policy), variable->key))
            variable_free(variable);
        else
            g_ptr_array_add(variables, variable);
    }
}

/* The option that would have lifted the process's last denial, or NULL. */
static char *find_remedy(Vm *vm, uint64_t process_id)
{
    g_autoptr(GBytes) packed = audit_denials(home_audit(vm->platform->home), vm->id, process_id);
    Audit__Events *denials =
        audit__events__unpack(NULL, g_bytes_get_size(packed), g_bytes_get_data(packed, NULL));
    char *option = NULL;
    for (size_t i = denials ? denials->n_events : 0; i-- > 0 && !option;) {
        const Audit__Event *denial = denials->events[i];
        if (denial->kind_case == AUDIT__EVENT__KIND_SECRET_REFUSED) {
            option = g_strconcat("--secret ", denial->secret_refused->binding, NULL);
            continue;
        }
        const char *rule = denial->kind_case == AUDIT__EVENT__KIND_LOOKUP
                               ? denial->lookup->rule
                               : denial->connection->rule;
        /* apt asks for a service record of each mirror, and does without. */
        if (*rule != '_')
            option = g_strconcat("--allow ", rule, NULL);
    }
    audit__events__free_unpacked(denials, NULL);
    return option;
}

static bool fail_exit(Vm *vm, uint64_t process_id, int status, int signal, GError **error)
{
    if (signal)
        return fail(error, TINE_ERROR_FAILED, "the command was ended by signal %d%s", signal,
                    signal == SIGKILL ? "; if it ran out of memory, raise --memory" : "");
    g_autofree char *remedy = find_remedy(vm, process_id);
    return fail(error, TINE_ERROR_FAILED, "the command exited with status %d%s%s", status,
                remedy ? "; it was denied the network, and may need " : "", remedy ?: "");
}

static bool follow(Workshop *workshop, Conversation *conversation, const BuildOrder *order,
                   GError **error)
{
    uint64_t process_id = 0;
    for (const Agent__ProcessEvent *event;;) {
        if (!conversation_receive(conversation, (const void **)&event, error))
            return false;
        if (!event)
            return fail(error, TINE_ERROR_FAILED, "the VM's agent did not say how it ended");
        if (event->event_case == AGENT__PROCESS_EVENT__EVENT_STARTED)
            process_id = event->started->id;
        if (event->event_case == AGENT__PROCESS_EVENT__EVENT_OUTPUT &&
            !order->show_output(event->output->data.data, event->output->data.len, order->data,
                                error))
            return false;
        if (event->event_case == AGENT__PROCESS_EVENT__EVENT_EXIT)
            return (event->exit->status == 0 && event->exit->signal == 0) ||
                   fail_exit(workshop->vm, process_id, event->exit->status, event->exit->signal,
                             error);
    }
}

bool workshop_run(Workshop *workshop, const Step *step, const BuildOrder *order, GError **error)
{
    Vm *vm = workshop->vm;
    if (!workshop->has_mirrors && !open_network(workshop, &order->policy, error))
        return false;
    if (!workshop_make_folder(workshop, step->path, error))
        return false;
    /* Each step needs this, since each capture withdraws the authority. */
    if (vm_has_secrets(vm) && !guest_configure_secrets(vm, vm->policy, workshop->task, error))
        return false;

    g_autoptr(GPtrArray) variables = g_ptr_array_new_with_free_func(variable_free);
    add_variables(variables, workshop->apt_variables, vm->policy);
    add_variables(variables, step->proxies, vm->policy);
    add_variables(variables, step->environment, vm->policy);
    Agent__Start start = AGENT__START__INIT;
    start.command = step->words;
    start.n_command = g_strv_length(step->words);
    start.environment = (Agent__Variable **)variables->pdata;
    start.n_environment = variables->len;
    start.directory = step->path;
    start.user = step->user;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_EXEC;
    request.exec = &start;
    g_autoptr(Conversation) conversation = conversation_open(
        vm->link, &request, &agent__process_event__descriptor, workshop->task, error);
    return conversation && follow(workshop, conversation, order, error);
}

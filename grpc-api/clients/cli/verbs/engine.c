/* engine and doctor. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/pidfd.h>

#include "cow-store/base/quantity.h"
#include "cow-store/base/scope.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/rpc/remote.h"
#include "grpc-api/clients/common/rpc/rpc.h"

enum {
    EXIT_CHECK_MS = 20
};

static Tine__V1__EngineStatus *status_fetch(GError **error)
{
    Tine__V1__GetStatusRequest request = TINE__V1__GET_STATUS_REQUEST__INIT;
    return rpc_call(ENGINE, "GetStatus", &request.base, error);
}

static void status_tabulate(const Tine__V1__EngineStatus *status)
{
    g_autofree char *pid = g_strdup_printf("%d", status->pid);
    g_autofree char *vms = g_strdup_printf("%u", status->running_vms);
    g_autofree char *store = size_format(status->store_bytes);
    const char *accelerator = enum_word(&tine__v1__accelerator__descriptor, status->accelerator);
    g_autoptr(Table) table = table_new();
    table_add(table, "state", "running", NULL);
    table_add(table, "pid", pid, NULL);
    table_add(table, "version", status->version, NULL);
    table_add(table, "home", status->home, NULL);
    table_add(table, "socket", status->socket, NULL);
    if (*status->listen_address)
        table_add(table, "listens on", status->listen_address, NULL);
    table_add(table, "accelerator", status->accelerator ? accelerator : "not yet tested", NULL);
    table_add(table, "running VMs", vms, NULL);
    table_add(table, "store", store, NULL);
    table_print(table);
}

static bool start_run(Invocation *invocation, GError **error)
{
    auto_message Tine__V1__EngineStatus *status = status_fetch(error);
    if (!status)
        return false;
    if (invocation_has(invocation, "json"))
        json_print(&status->base);
    else
        status_tabulate(status);
    return true;
}

const Command command_engine_start = {
    .name = "engine start",
    .arguments = "",
    .summary = "Start the engine now, as any other verb would, and describe it",
    .example = "TINE_HOME=/srv/tine tine engine start",
    .options = OPTIONS(&option_json),
    .run = start_run,
};

static bool status_run(Invocation *invocation, GError **error)
{
    return rpc_connect_if_running(error) && start_run(invocation, error);
}

const Command command_engine_status = {
    .name = "engine status",
    .arguments = "",
    .summary = "Describe the engine, or exit 1 if none is running",
    .example = "tine engine status --json",
    .options = OPTIONS(&option_json),
    .run = status_run,
};

/* `pidfd` is -1 where the kernel or a container refuses one, and poll() then only sleeps. */
static void process_await(pid_t pid, int pidfd)
{
    struct pollfd ended = {.fd = pidfd, .events = POLLIN};
    while (kill(pid, 0) == 0 && poll(&ended, 1, EXIT_CHECK_MS) <= 0)
        continue;
}

static bool engine_stop(bool suspend, bool hibernate, GError **error)
{
    auto_message Tine__V1__EngineStatus *status = status_fetch(error);
    if (!status)
        return false;
    pid_t pid = engine_is_remote() ? 0 : status->pid;
    auto_fd int pidfd = pidfd_open(pid, 0);
    Tine__V1__ShutdownRequest request = TINE__V1__SHUTDOWN_REQUEST__INIT;
    request.suspend = suspend;
    request.hibernate = hibernate;
    g_autoptr(ProtobufCMessage) response = rpc_call(ENGINE, "Shutdown", &request.base, error);
    if (!response)
        return false;
    rpc_disconnect();
    if (pid > 0)
        process_await(pid, pidfd);
    return true;
}

static bool stop_run(Invocation *invocation, GError **error)
{
    /* VMs may be running without an engine, so this starts one if need be. */
    bool hibernate = invocation_has(invocation, "hibernate");
    if (hibernate || invocation_has(invocation, "suspend"))
        return engine_stop(true, hibernate, error);

    g_autoptr(GError) failure = NULL;
    if (rpc_connect_if_running(&failure) && engine_stop(false, false, &failure))
        return true;
    /* Whatever went wrong on the way, it is enough that nobody listens now. */
    g_autoptr(GError) refusal = NULL;
    rpc_disconnect();
    if (!rpc_connect_if_running(&refusal) && refusal->code == TINE_ERROR_UNAVAILABLE)
        return true;
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

const Command command_engine_stop = {
    .name = "engine stop",
    .arguments = "",
    .summary = "End the engine; VMs run on, and the next one adopts them",
    .example = "tine engine stop --suspend",
    .options =
        OPTIONS(OPTION("suspend", 0, NULL, "Suspend every running VM first"),
                OPTION("hibernate", 0, NULL, "The same, and have the next engine resume them")),
    .run = stop_run,
};

static bool doctor_run(Invocation *invocation, GError **error)
{
    Tine__V1__DiagnoseRequest request = TINE__V1__DIAGNOSE_REQUEST__INIT;
    auto_message Tine__V1__DiagnoseResponse *diagnosis =
        rpc_call(ENGINE, "Diagnose", &request.base, error);
    if (!diagnosis)
        return false;
    g_autoptr(Table) table = table_new();
    table_mark_states(table, 0);
    for (size_t i = 0; i < diagnosis->n_findings; i++) {
        const Tine__V1__Finding *finding = diagnosis->findings[i];
        table_add(table, enum_word(&tine__v1__verdict__descriptor, finding->verdict),
                  finding->subject, finding->detail, NULL);
        if (finding->verdict == TINE__V1__VERDICT__VERDICT_PROBLEM)
            invocation->status = EXIT_FAILURE;
    }
    if (invocation_has(invocation, "json"))
        json_print_array(diagnosis->findings, diagnosis->n_findings);
    else
        table_print(table);
    return true;
}

const Command command_doctor = {
    .name = "doctor",
    .arguments = "",
    .summary = "Check the host for what Tine needs, and exit 1 on a problem",
    .example = "tine doctor",
    .options = OPTIONS(&option_json),
    .run = doctor_run,
};

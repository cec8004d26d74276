#include "engine/qemu/cpu-query.h"

#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "cow-store/base/scope.h"
#include "engine/qemu/qmp.h"

enum {
    ANSWER_TIMEOUT_MS = 120 * 1000,
    MAX_GROUPS = 256,
};

typedef struct {
    const QemuUser *user;
    gid_t groups[MAX_GROUPS]; /* one of which may own /dev/kvm */
    int group_count;
} Credentials;

void cpu_expansions_clear(CpuExpansions *expansions)
{
    json_decref(expansions->offered);
    json_decref(expansions->model);
}

/* Between fork and exec. */
static void prepare_child(void *data)
{
    const Credentials *credentials = data;
    const QemuUser *user = credentials->user;
    if (user->name && (setgroups(credentials->group_count, credentials->groups) < 0 ||
                       setgid(user->gid) < 0 || setuid(user->uid) < 0))
        _exit(EXIT_FAILURE);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static bool start_qemu(Hypervisor *hypervisor, bool kvm, int monitor, pid_t *pid, GError **error)
{
    const QemuUser *user = &hypervisor_runtime(hypervisor)->user;
    Credentials credentials = {.user = user, .group_count = MAX_GROUPS};
    if (!user->name ||
        getgrouplist(user->name, user->gid, credentials.groups, &credentials.group_count) < 0)
        credentials.group_count = 0;
    const char *argv[] = {
        hypervisor_emulator(hypervisor),
        "-no-user-config",
        "-nodefaults",
        "-nographic",
        "-machine",
        kvm ? "none,accel=kvm" : "none,accel=tcg",
        "-qmp",
        "stdio",
        NULL,
    };
    g_autoptr(GError) cause = NULL;
    return g_spawn_async_with_fds("/", (char **)argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD,
                                  prepare_child, &credentials, pid, monitor, monitor, -1, &cause) ||
           fail(error, TINE_ERROR_FAILED, "%s", cause->message);
}

/* A static expansion is one that means the same to every version of QEMU. */
static json_t *expand(Qmp *qmp, const char *model, const char *properties, GError **error)
{
    g_autofree char *arguments = g_strdup_printf(
        "\"type\":\"static\",\"model\":{\"name\":\"%s\",\"props\":{%s}}", model, properties);
    json_auto_t *result = qmp_call(qmp, "query-cpu-model-expansion", arguments, error);
    json_t *expansion = json_object_get(json_object_get(result, "model"), "props");
    if (result && !expansion)
        fail(error, TINE_ERROR_FAILED, "QEMU does not describe %s", model);
    return json_incref(expansion);
}

static bool ask(int monitor, const char *model, bool nested, CpuExpansions *expansions,
                GError **error)
{
    g_autoptr(Qmp) qmp = qmp_open(monitor, ANSWER_TIMEOUT_MS, error);
    expansions->offered = qmp ? expand(qmp, "max", "", error) : NULL;
    if (!expansions->offered)
        return false;

    /* Only Intel's CPUs have this register. KVM imitates it on others, until QEMU 10.1. */
    const char *vendor = json_string_value(json_object_get(expansions->offered, "vendor"));
    bool is_intel = g_strcmp0(vendor, "GenuineIntel") == 0;
    g_autofree char *properties =
        g_strconcat("\"pmu\":false", is_intel ? "" : ",\"arch-capabilities\":false",
                    nested ? ",\"svm\":true,\"vmx\":true" : ",\"svm\":false,\"vmx\":false", NULL);
    expansions->model = expand(qmp, model, properties, error);
    return expansions->model != NULL;
}

bool cpu_query(Hypervisor *hypervisor, Record__Accelerator accelerator, const char *model,
               bool nested, CpuExpansions *expansions, GError **error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket for QEMU");
    auto_fd int ours = ends[0];
    pid_t pid = 0;
    bool kvm = accelerator == RECORD__ACCELERATOR__ACCELERATOR_KVM;
    bool started = start_qemu(hypervisor, kvm, ends[1], &pid, error);
    close(ends[1]);
    bool answered = started && ask(g_steal_fd(&ours), model, nested, expansions, error);
    if (started) {
        kill(pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    }
    return answered || fail_context(error, "cannot ask QEMU about the CPU");
}

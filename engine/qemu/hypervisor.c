#include "engine/qemu/hypervisor.h"

#include <fcntl.h>
#include <libvirt/virterror.h>
#include <stdio.h>

#include "cow-store/base/file.h"
#include "images/programs/program.h"
#include "cow-store/base/scope.h"
#include "engine/qemu/launcher.h"
#include "engine/qemu/probes.h"
#include "engine/qemu/spare.h"
#include "snapshot/name.h"

/* The newest model that TCG emulates in full, so that it cannot gain features with an upgrade. */
#define BASIC_CPU_MODEL "Westmere"

enum {
    MAX_TIDYING_MS = 5000,
    POLL_MS = 5,
};

/* Best first. None has features in MSRs, which libvirt refuses given our domain's qemu:del. */
static const char *const kvm_cpu_models[] = {
    "EPYC",
    "Skylake-Client-noTSX-IBRS",
    "Haswell-noTSX",
    "SandyBridge",
};

/* On these a guest's kernel would hang before it said anything. */
static const char *const cpu_models_32_bit[] = {
    "486", "athlon", "coreduo", "kvm32", "n270", "pentium", "pentium2", "pentium3", "qemu32", NULL,
};

bool fail_libvirt(GError **error, const char *context)
{
    g_autofree char *message = g_strdelimit(g_strdup(virGetLastErrorMessage()), "\n", ' ');
    return fail(error, TINE_ERROR_FAILED, "%s: %s", context, g_strchomp(message));
}

char *hypervisor_find_qemu(GError **error)
{
    return program_find("qemu-system-x86_64", "qemu-system-x86", error);
}

static void *run_events(void *data)
{
    for (;;)
        virEventRunDefaultImpl();
    return NULL;
}

static void ignore_error(void *data, virErrorPtr error)
{
}

/* The embedded driver cannot be unloaded, so its event loop lasts as long as the process. */
static void start_libvirt(void)
{
    virInitialize();
    virSetErrorFunc(NULL, ignore_error);
    virEventRegisterDefaultImpl();
    g_thread_unref(g_thread_new("libvirt-events", run_events, NULL));
}

static bool is_embedded(void)
{
    return g_getenv("TINE_LIBVIRT_URI") == NULL;
}

/* libvirt would make these under the engine's umask, which may shut QEMU out. */
static bool make_passages(const Runtime *runtime, GError **error)
{
    const char *names[] = {"libvirt", "libvirt/lib", "libvirt/run"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = runtime_path(runtime, names[i]);
        if (!directory_make(path, 0700, error) || !runtime_share(runtime, path, 0710, error))
            return false;
    }
    return true;
}

/* Returns the URI of a driver that keeps its state in the runtime folder. */
static char *configure_embedded_driver(const Runtime *runtime, GError **error)
{
    g_autoptr(GString) settings = g_string_new("stdio_handler = \"file\"\n"
                                               "seccomp_sandbox = 1\n"
                                               "security_driver = \"none\"\n"
                                               "remember_owner = 0\n"
                                               "namespaces = []\n"
                                               "cgroup_controllers = []\n"
                                               "max_core = 0\n");
    if (runtime->user.name)
        g_string_append_printf(settings, "user = \"+%u\"\ngroup = \"+%u\"\n", runtime->user.uid,
                               runtime->user.gid);

    g_autofree char *root = runtime_path(runtime, "libvirt");
    g_autofree char *directory = g_build_filename(root, "etc", NULL);
    g_autofree char *path = g_build_filename(directory, "qemu.conf", NULL);
    if (!make_passages(runtime, error) || !directory_make(directory, 0700, error) ||
        !g_file_set_contents_full(path, settings->str, -1, G_FILE_SET_CONTENTS_NONE, 0600, error))
        return NULL;
    return g_strdup_printf("qemu:///embed?root=%s", root);
}

static int ignore_event(virConnectPtr connection, virDomainPtr domain, int event, int detail,
                        void *data)
{
    return 0;
}

/* libvirt drops the timer that delivers events with its last callback. An event that is being
 * queued just then stays in the queue, and since only the first in a queue starts the timer, the
 * next machines would hear nothing. So there is always a callback. */
static void keep_events_coming(Hypervisor *hypervisor)
{
    hypervisor->standing_callback = virConnectDomainEventRegisterAny(
        hypervisor->connection, NULL, VIR_DOMAIN_EVENT_ID_LIFECYCLE,
        VIR_DOMAIN_EVENT_CALLBACK(ignore_event), NULL, NULL);
}

Hypervisor *hypervisor_open(const Runtime *runtime, GError **error)
{
    g_autoptr(Hypervisor) hypervisor = g_new(Hypervisor, 1);
    *hypervisor = (Hypervisor){runtime, NULL, runtime_path(runtime, LAUNCHER_NAME), -1};
    probes_sweep(runtime);
    g_autofree char *qemu = hypervisor_find_qemu(error);
    if (!qemu || !probes_install_launcher(runtime, qemu, error) ||
        !spare_release_all(runtime, error))
        return NULL;

    const char *chosen = g_getenv("TINE_LIBVIRT_URI");
    g_autofree char *uri = chosen ? g_strdup(chosen) : configure_embedded_driver(runtime, error);
    if (!uri)
        return NULL;

    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_libvirt);
    hypervisor->connection = virConnectOpen(uri);
    if (!hypervisor->connection) {
        /* A driver is started once in a process. Asked again, it only says that it is not active.
         */
        static char *cause;
        if (g_once_init_enter(&cause))
            g_once_init_leave(&cause, g_strdup(virGetLastErrorMessage()));
        fail(error, TINE_ERROR_WRONG_STATE,
             "cannot reach libvirt's QEMU driver, from the package libvirt-daemon-driver-qemu: %s;"
             " mend that, and run `tine engine stop`",
             cause);
        return NULL;
    }
    keep_events_coming(hypervisor);
    return g_steal_pointer(&hypervisor);
}

bool hypervisor_has_all_files(const Hypervisor *hypervisor)
{
    const char *folders[] = {QEMU_FOLDER, STATUS_FOLDER, NULL};
    return probes_has_launcher(hypervisor->runtime) &&
           (!is_embedded() || runtime_has(hypervisor->runtime, folders));
}

/* libvirt makes these two only as it starts, and its other folders whenever it needs them. */
static bool repair_embedded_driver(const Runtime *runtime, GError **error)
{
    g_autofree char *for_qemu = runtime_path(runtime, QEMU_FOLDER);
    g_autofree char *statuses = runtime_path(runtime, STATUS_FOLDER);
    return make_passages(runtime, error) && directory_make(statuses, 0755, error) &&
           directory_make(for_qemu, 0755, error) &&
           (chown(for_qemu, runtime->user.uid, runtime->user.gid) == 0 ||
            fail_errno(error, "cannot give %s to QEMU's user", for_qemu));
}

bool hypervisor_repair(Hypervisor *hypervisor, GError **error)
{
    g_autofree char *qemu = hypervisor_find_qemu(error);
    return qemu && probes_install_launcher(hypervisor->runtime, qemu, error) &&
           (!is_embedded() || repair_embedded_driver(hypervisor->runtime, error));
}

void hypervisor_await_idle(Hypervisor *hypervisor)
{
    for (int waited_ms = 0; waited_ms < MAX_TIDYING_MS; waited_ms += POLL_MS) {
        if (virConnectListAllDomains(hypervisor->connection, NULL, 0) <= 0)
            return;
        g_usleep(POLL_MS * 1000);
    }
}

void hypervisor_free(Hypervisor *hypervisor)
{
    if (hypervisor->standing_callback >= 0)
        virConnectDomainEventDeregisterAny(hypervisor->connection, hypervisor->standing_callback);
    if (hypervisor->connection)
        virConnectClose(hypervisor->connection);
    g_free(hypervisor->emulator);
    g_free(hypervisor);
}

static const char *best_kvm_cpu_model(const char *capabilities)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kvm_cpu_models); i++) {
        g_autofree char *pattern =
            g_strdup_printf("<model usable='yes'[^>]*>%s</model>", kvm_cpu_models[i]);
        if (g_regex_match_simple(pattern, capabilities, 0, 0))
            return kvm_cpu_models[i];
    }
    /* Inside another VM every model may lack some minor feature. QEMU then leaves that one out. */
    return BASIC_CPU_MODEL;
}

static char *describe_domains(Hypervisor *hypervisor, bool kvm, GError **error)
{
    char *capabilities = virConnectGetDomainCapabilities(
        hypervisor->connection, hypervisor->emulator, "x86_64", "pc", kvm ? "kvm" : "qemu", 0);
    if (!capabilities)
        fail_libvirt(error, "libvirt cannot use QEMU");
    return capabilities;
}

bool hypervisor_choose_board(Hypervisor *hypervisor, Record__Accelerator accelerator, Board *board,
                             GError **error)
{
    bool kvm = accelerator == RECORD__ACCELERATOR__ACCELERATOR_KVM;
    g_autofree char *capabilities = describe_domains(hypervisor, kvm, error);
    if (!capabilities)
        return false;

    /* libvirt answers with the version that the alias "pc" stands for. */
    const char *machine = strstr(capabilities, "<machine>");
    const char *cpu_model = kvm ? best_kvm_cpu_model(capabilities) : BASIC_CPU_MODEL;
    if (!machine || sscanf(machine, "<machine>%63[^<]", board->machine_type) != 1)
        return fail(error, TINE_ERROR_WRONG_STATE, "QEMU offers no machine type that Tine can use");
    g_strlcpy(board->cpu_model, cpu_model, sizeof board->cpu_model);
    board->has_own_cpu_model = false;
    return true;
}

char *hypervisor_find_cpu_model(Hypervisor *hypervisor, Record__Accelerator accelerator,
                                const char *name, GError **error)
{
    bool kvm = accelerator == RECORD__ACCELERATOR__ACCELERATOR_KVM;
    g_autofree char *capabilities = describe_domains(hypervisor, kvm, error);
    if (!capabilities)
        return NULL;
    g_autoptr(GRegex) pattern =
        g_regex_new("<model usable='([a-z]+)'[^>]*>([^<]+)</model>", 0, 0, NULL);
    g_autoptr(GString) usable = g_string_new(NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(pattern, capabilities, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *is_whole = g_match_info_fetch(match, 1);
        g_autofree char *model = g_match_info_fetch(match, 2);
        if ((kvm && !g_str_equal(is_whole, "yes")) || g_strv_contains(cpu_models_32_bit, model))
            continue;
        if (g_ascii_strcasecmp(model, name) == 0)
            return g_steal_pointer(&model);
        g_string_append_printf(usable, " %s", model);
    }
    g_autofree char *quoted = name_quote(name);
    fail(error, TINE_ERROR_INVALID, "%s has no 64-bit CPU model %s on this host; it has:%s",
         kvm ? "KVM" : "TCG", quoted, usable->str);
    return NULL;
}

bool hypervisor_choose_board_for(Hypervisor *hypervisor, const Record__Profile *profile,
                                 Board *board, GError **error)
{
    if (!hypervisor_choose_board(hypervisor, profile->accelerator, board, error))
        return false;
    if (!profile->keeps_cpu_model)
        return true;
    g_autofree char *own =
        hypervisor_find_cpu_model(hypervisor, profile->accelerator, profile->cpu_model, NULL);
    board->has_own_cpu_model = own != NULL;
    if (own)
        g_strlcpy(board->cpu_model, own, sizeof board->cpu_model);
    return true;
}

/* What the engine hears from QEMU: answers on its monitor, libvirt's events, and its log. */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "engine/qemu/events.h"
#include "engine/qemu/qmp.h"

enum {
    TIMEOUT_MS = 2000,
    EVENT_TIMEOUT_MS = 20 * 1000,
};

/* Answers each command by its name: "refuse" fails, "hang" is answered only along with the next,
 * and "quit" is not. */
static void *play_qemu(void *data)
{
    FILE *socket = fdopen(GPOINTER_TO_INT(data), "r");
    dprintf(fileno(socket), "{\"event\": \"EARLY\"}\r\n{\"QMP\": {\"version\": {\"qemu\": "
                            "{\"micro\": 13, \"minor\": 1, \"major\": 10}}}}\r\n");
    g_autoptr(GString) late = g_string_new("{\"id\": 70, \"error\": {}}\r\nnot JSON\r\n");
    for (char line[256]; fgets(line, sizeof line, socket) && !strstr(line, "quit");) {
        g_autofree char *id = g_strdup(strstr(line, "\"id\""));
        if (strstr(line, "hang")) {
            g_string_append_printf(late, "{\"error\": {\"desc\": \"late\"}, %s", id);
            continue;
        }
        dprintf(fileno(socket), "%s{\"event\": \"STOP\"}\r\n{%s, %s", late->str,
                strstr(line, "refuse") ? "\"error\": {\"desc\": \"not now\"}" : "\"return\": {}",
                id);
    }
    fclose(socket);
    return NULL;
}

static void test_each_command_gets_its_own_answer(void)
{
    int fds[2];
    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), ==, 0);
    GThread *qemu = g_thread_new("qemu", play_qemu, GINT_TO_POINTER(fds[1]));
    g_autoptr(GError) error = NULL;
    g_autoptr(Qmp) qmp = qmp_open(fds[0], TIMEOUT_MS, &error);
    g_assert_no_error(error);
    g_assert_cmpuint(qmp_qemu_version(qmp), ==, 10001013);

    g_assert_false(qmp_execute(qmp, "refuse", "", -1, &error));
    g_assert_cmpstr(error->message, ==, "QEMU refused 'refuse': not now");
    g_clear_error(&error);

    g_assert_false(qmp_execute(qmp, "hang", "", -1, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_TIMEOUT);
    g_clear_error(&error);
    g_assert_true(qmp_execute(qmp, "cont", "", -1, &error));

    g_assert_false(qmp_execute(qmp, "quit", "", -1, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_UNAVAILABLE);
    g_thread_join(qemu);
}

static void test_a_query_hears_an_answer_that_comes_late(void)
{
    int fds[2];
    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), ==, 0);
    auto_fd int qemu = fds[1];
    dprintf(qemu, "{\"QMP\": {}}\n{\"return\": {}, \"id\": 1}\n");
    g_autoptr(Qmp) qmp = qmp_open(fds[0], TIMEOUT_MS, NULL);

    for (int id = 2; id <= 3; id++) {
        int64_t value = 0;
        g_assert_false(qmp_query(qmp, "query", "count", 0, &value, NULL));
        dprintf(qemu, "{\"return\": {\"count\": %d}, \"id\": %d}\n", id * 10, id);
        g_assert_true(qmp_query(qmp, "query", "count", TIMEOUT_MS, &value, NULL));
        g_assert_cmpint(value, ==, (int64_t)id * 10);
    }
}

static void test_a_query_returns_a_member_of_any_simple_type(void)
{
    int fds[2];
    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), ==, 0);
    auto_fd int qemu = fds[1];
    dprintf(qemu, "{\"QMP\": {}}\n");
    for (int id = 1; id <= 5; id++)
        dprintf(qemu,
                "{\"return\": {\"running\": true, \"status\": \"caf\\u00E9\", \"list\": [], "
                "\"icount\": 9007199254740993}, \"id\": %d}\r\n",
                id);
    g_autoptr(Qmp) qmp = qmp_open(fds[0], TIMEOUT_MS, NULL);

    int64_t value = 0;
    g_assert_true(qmp_query(qmp, "query", "running", TIMEOUT_MS, &value, NULL));
    g_assert_cmpint(value, ==, 1);
    g_assert_true(qmp_query(qmp, "query", "icount", TIMEOUT_MS, &value, NULL));
    g_assert_cmpint(value, ==, 9007199254740993);
    g_autofree char *status = qmp_query_text(qmp, "query", "status", NULL);
    g_assert_cmpstr(status, ==, "caf\xc3\xa9");
    g_autoptr(GError) error = NULL;
    g_assert_false(qmp_query(qmp, "query", "list", TIMEOUT_MS, &value, &error));
    g_assert_cmpstr(error->message, ==, "QEMU's answer to 'query' has no 'list'");
}

typedef struct {
    virDomainPtr domain;
    GThread *thread;
    _Atomic pid_t thread_id;
} Pauser;

static void *pause_domain(void *data)
{
    Pauser *pauser = data;
    pauser->thread_id = gettid();
    g_assert_cmpint(virDomainSuspend(pauser->domain), ==, 0);
    return NULL;
}

/* Whether it has paused the domain, and has since blocked or finished. */
static bool pauser_has_stopped(Pauser *pauser)
{
    int state = VIR_DOMAIN_NOSTATE;
    virDomainGetState(pauser->domain, &state, NULL, 0);
    g_autofree char *path = g_strdup_printf("/proc/self/task/%d/stat", pauser->thread_id);
    g_autofree char *status = NULL;
    return state == VIR_DOMAIN_PAUSED &&
           (!g_file_get_contents(path, &status, NULL, NULL) || strstr(status, ") S"));
}

/* libvirt calls this with its event queue locked, just before it may remove the queue's timer. */
static void queue_an_event_meanwhile(void *data)
{
    Pauser *pauser = data;
    pauser->thread = g_thread_new("pauser", pause_domain, pauser);
    while (!pauser_has_stopped(pauser))
        g_thread_yield();
}

static int report_stop(virConnectPtr connection, virDomainPtr domain, int event, int detail,
                       void *queue)
{
    if (event == VIR_DOMAIN_EVENT_STOPPED)
        g_async_queue_push(queue, queue);
    return 0;
}

static void test_events_outlast_the_last_machine(void)
{
    const Runtime runtime = {.directory = "/nonexistent"};
    g_autoptr(Hypervisor) hypervisor = hypervisor_new(&runtime);
    g_assert_true(hypervisor_connect(hypervisor, "test:///default", NULL));
    virConnectPtr connection = hypervisor_connection(hypervisor);
    Pauser pauser = {.domain = virDomainLookupByName(connection, "test")};

    /* The only machine is freed just as one of its events is being queued. */
    int callback = virConnectDomainEventRegisterAny(
        connection, pauser.domain, VIR_DOMAIN_EVENT_ID_LIFECYCLE,
        VIR_DOMAIN_EVENT_CALLBACK(report_stop), &pauser, queue_an_event_meanwhile);
    g_assert_cmpint(virConnectDomainEventDeregisterAny(connection, callback), ==, 0);
    g_thread_join(pauser.thread);

    GAsyncQueue *ends = g_async_queue_new();
    callback = virConnectDomainEventRegisterAny(
        connection, pauser.domain, VIR_DOMAIN_EVENT_ID_LIFECYCLE,
        VIR_DOMAIN_EVENT_CALLBACK(report_stop), g_async_queue_ref(ends),
        (virFreeCallback)g_async_queue_unref);
    g_assert_cmpint(virDomainDestroy(pauser.domain), ==, 0);

    g_assert_nonnull(g_async_queue_timeout_pop(ends, EVENT_TIMEOUT_MS * G_TIME_SPAN_MILLISECOND));
    virConnectDomainEventDeregisterAny(connection, callback);
    g_async_queue_unref(ends);
    virDomainFree(pauser.domain);
}

static void test_the_log_tells_a_panic_from_a_death(void)
{
#define STARTED "qemu_anon_ram_alloc size 131072 ptr 0x7f0000000000\n"
#define SIGNALLED "qemu-system-x86_64: terminating on signal 15 from pid 7 (tined)\n"
#define CRASHED "2026-01-01 00:00:00.000+0000: shutting down, reason=crashed\n"
    g_assert_cmpint(machine_end_from_log(STARTED CRASHED SIGNALLED, false), ==, MACHINE_PANICKED);
    g_assert_cmpint(machine_end_from_log(STARTED CRASHED, false), ==, MACHINE_DIED);
    g_assert_cmpint(machine_end_from_log(STARTED SIGNALLED CRASHED, false), ==, MACHINE_DIED);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/qmp/answers", test_each_command_gets_its_own_answer);
    g_test_add_func("/qmp/late", test_a_query_hears_an_answer_that_comes_late);
    g_test_add_func("/qmp/types", test_a_query_returns_a_member_of_any_simple_type);
    g_test_add_func("/events/outlast-the-last-machine", test_events_outlast_the_last_machine);
    g_test_add_func("/log/panic", test_the_log_tells_a_panic_from_a_death);
    return g_test_run();
}

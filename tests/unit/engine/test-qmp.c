/* A thread plays QEMU. */
#include <stdio.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "engine/qemu/qmp.h"

enum {
    TIMEOUT_MS = 2000
};

/* Answers each command by its name: "refuse" fails, "hang" is answered only along with the next,
 * and "quit" is not. */
static void *play_qemu(void *data)
{
    FILE *socket = fdopen(GPOINTER_TO_INT(data), "r");
    dprintf(fileno(socket), "{\"QMP\": {}}\r\n");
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

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/qmp/answers", test_each_command_gets_its_own_answer);
    g_test_add_func("/qmp/late", test_a_query_hears_an_answer_that_comes_late);
    return g_test_run();
}

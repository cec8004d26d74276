/* QEMU sends one JSON object a line. All but the answer that is awaited are skipped: events, and
 * answers to commands that were given up, by this engine or an earlier one. */
#include "engine/qemu/qmp.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "snapshot/memory/unix-socket.h"

enum {
    MAX_LINE_BYTES = 1 << 20,
    OVERDUE_TIMEOUT_MS = 5000,
    CHECK_INTERVAL_MS = 20,
};

struct Qmp {
    int fd;
    unsigned timeout_ms;
    unsigned long qemu_version;
    int64_t last_id;
    GString *input;
    const char *last_name;
    bool overdue;
    bool query_pending; /* the last command is a query, and has timed out */
};

static int64_t time_after(unsigned delay_ms)
{
    return g_get_monotonic_time() + (int64_t)delay_ms * 1000;
}

static bool receive(Qmp *qmp, int64_t deadline_us, GError **error)
{
    if (qmp->input->len > MAX_LINE_BYTES)
        return fail(error, TINE_ERROR_FAILED, "QEMU's monitor sent a line without end");
    int64_t left_ms = (deadline_us - g_get_monotonic_time()) / 1000;
    struct pollfd watch = {.fd = qmp->fd, .events = POLLIN};
    if (left_ms <= 0 || TEMP_FAILURE_RETRY(poll(&watch, 1, (int)left_ms)) == 0)
        return fail(error, TINE_ERROR_TIMEOUT, "QEMU does not answer");

    char buffer[4096];
    ssize_t size = TEMP_FAILURE_RETRY(read(qmp->fd, buffer, sizeof buffer));
    if (size <= 0)
        return fail(error, TINE_ERROR_UNAVAILABLE, "QEMU has ended");
    g_string_append_len(qmp->input, buffer, size);
    return true;
}

static char *read_line(Qmp *qmp, int64_t deadline_us, GError **error)
{
    const char *end;
    while (!(end = memchr(qmp->input->str, '\n', qmp->input->len)))
        if (!receive(qmp, deadline_us, error))
            return NULL;
    char *line = g_strndup(qmp->input->str, end - qmp->input->str);
    g_string_erase(qmp->input, 0, end + 1 - qmp->input->str);
    return line;
}

/* NULL if the line is not the answer to the last command. */
static json_t *parse_answer(const Qmp *qmp, const char *line)
{
    json_auto_t *message = json_loads(line, 0, NULL);
    bool is_answer = json_integer_value(json_object_get(message, "id")) == qmp->last_id;
    return is_answer ? json_incref(message) : NULL;
}

static json_t *take_result(const json_t *answer, const char *name, GError **error)
{
    const json_t *failure = json_object_get(answer, "error");
    if (!failure)
        return json_incref(json_object_get(answer, "return")) ?: json_null();
    fail(error, TINE_ERROR_FAILED, "QEMU refused '%s': %s", name,
         json_string_value(json_object_get(failure, "desc")) ?: "no reason");
    return NULL;
}

void qmp_send(Qmp *qmp, const char *name, const char *arguments, int fd)
{
    /* QEMU reads one byte in each iteration of its loop, so the request has no spaces. */
    g_autofree char *extra = *arguments ? g_strdup_printf(",\"arguments\":{%s}", arguments) : NULL;
    g_autofree char *request = g_strdup_printf("{\"execute\":\"%s\"%s,\"id\":%" PRId64 "}\n", name,
                                               extra ?: "", ++qmp->last_id);
    qmp->last_name = name;
    qmp->query_pending = false;
    if (!unix_socket_send(qmp->fd, request, strlen(request), &fd, fd >= 0))
        shutdown(qmp->fd, SHUT_RDWR); /* which awaiting it reports */
}

static json_t *read_answer(Qmp *qmp, int64_t deadline_us, GError **error)
{
    for (;;) {
        g_autofree char *line = read_line(qmp, deadline_us, error);
        json_t *answer = line ? parse_answer(qmp, line) : NULL;
        if (answer || !line)
            return answer;
    }
}

json_t *qmp_await_checking(Qmp *qmp, unsigned first_check_ms, QmpCheckFunc check, const void *data,
                           GError **error)
{
    int64_t deadline_us =
        time_after(qmp->overdue ? MIN(qmp->timeout_ms, OVERDUE_TIMEOUT_MS) : qmp->timeout_ms);
    for (unsigned wait_ms = qmp->overdue ? CHECK_INTERVAL_MS : first_check_ms;;
         wait_ms = CHECK_INTERVAL_MS) {
        int64_t check_us = time_after(wait_ms);
        g_autoptr(GError) cause = NULL;
        json_auto_t *answer = read_answer(qmp, MIN(check_us, deadline_us), &cause);
        qmp->overdue = g_error_matches(cause, TINE_ERROR, TINE_ERROR_TIMEOUT);
        if (answer)
            return take_result(answer, qmp->last_name, error);
        if (!qmp->overdue || check_us >= deadline_us) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return NULL;
        }
        if (check && !check(data, error))
            return NULL;
    }
}

bool qmp_is_overdue(const Qmp *qmp)
{
    return qmp->overdue;
}

bool qmp_execute(Qmp *qmp, const char *name, const char *arguments, int fd, GError **error)
{
    qmp_send(qmp, name, arguments, fd);
    json_auto_t *result = qmp_await_checking(qmp, qmp->timeout_ms, NULL, NULL, error);
    return result != NULL;
}

json_t *qmp_call(Qmp *qmp, const char *name, const char *arguments, GError **error)
{
    qmp_send(qmp, name, arguments, -1);
    return qmp_await_checking(qmp, qmp->timeout_ms, NULL, NULL, error);
}

/* Returns a new reference to the member's value, which is neither an object nor an array. */
static json_t *query(Qmp *qmp, const char *name, const char *member, unsigned timeout_ms,
                     GError **error)
{
    if (!qmp->query_pending || !g_str_equal(name, qmp->last_name))
        qmp_send(qmp, name, "", -1);
    json_auto_t *answer = read_answer(qmp, time_after(timeout_ms), error);
    qmp->query_pending = !answer;
    json_auto_t *result = answer ? take_result(answer, name, error) : NULL;
    if (!result)
        return NULL;
    json_t *value = json_object_get(result, member);
    if (value && !json_is_object(value) && !json_is_array(value))
        return json_incref(value);
    fail(error, TINE_ERROR_FAILED, "QEMU's answer to '%s' has no '%s'", name, member);
    return NULL;
}

bool qmp_query(Qmp *qmp, const char *name, const char *member, unsigned timeout_ms, int64_t *value,
               GError **error)
{
    json_auto_t *answer = query(qmp, name, member, timeout_ms, error);
    if (answer)
        *value = json_is_true(answer) ? 1 : json_integer_value(answer);
    return answer != NULL;
}

char *qmp_query_text(Qmp *qmp, const char *name, const char *member, GError **error)
{
    json_auto_t *answer = query(qmp, name, member, qmp->timeout_ms, error);
    return answer ? g_strdup(json_string_value(answer) ?: "") : NULL;
}

/* An event that came before anyone connected may precede the greeting. */
static bool read_greeting(Qmp *qmp, GError **error)
{
    for (int64_t deadline_us = time_after(qmp->timeout_ms);;) {
        g_autofree char *line = read_line(qmp, deadline_us, error);
        if (!line)
            return false;
        json_auto_t *message = json_loads(line, 0, NULL);
        json_t *greeting = json_object_get(message, "QMP");
        if (!greeting)
            continue;
        int major = 0, minor = 0, micro = 0;
        json_unpack(greeting, "{s:{s:{s:i,s:i,s:i}}}", "version", "qemu", "major", &major, "minor",
                    &minor, "micro", &micro);
        qmp->qemu_version = major * 1000000UL + minor * 1000UL + micro;
        return true;
    }
}

unsigned long qmp_qemu_version(const Qmp *qmp)
{
    return qmp->qemu_version;
}

Qmp *qmp_open(int fd, unsigned timeout_ms, GError **error)
{
    g_autoptr(Qmp) qmp = g_new(Qmp, 1);
    *qmp = (Qmp){.fd = fd, .timeout_ms = timeout_ms, .input = g_string_new(NULL)};
    if (!read_greeting(qmp, error) || !qmp_execute(qmp, "qmp_capabilities", "", -1, error))
        return NULL;
    return g_steal_pointer(&qmp);
}

void qmp_free(Qmp *qmp)
{
    close(qmp->fd);
    g_string_free(qmp->input, true);
    g_free(qmp);
}

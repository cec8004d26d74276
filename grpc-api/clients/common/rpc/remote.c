/* TLS is done by a child process, tine-connect, so that `tine` does not have to load OpenSSL. The
 * two exchange plain bytes over a socket pair. */
#include "grpc-api/clients/common/rpc/remote.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "images/programs/program.h"

enum {
    MAX_RESULT_BYTES = 4096
};

bool engine_is_remote(void)
{
    const char *host = g_getenv("TINE_HOST");
    return host && *host;
}

/* Ctrl-C may be meant for a guest, and must not end tine-connect. That ends when this process does.
 */
static void start_new_session(void *unused)
{
    setsid();
}

/* tine-connect closes its stdout once it has connected. If it fails, it first writes a TineError as
 * one digit, and a message.
 */
static bool await_result(int fd, GError **error)
{
    char result[MAX_RESULT_BYTES] = "";
    size_t size = 0;
    for (ssize_t more = 1; more > 0; size += MAX(more, 0))
        more = TEMP_FAILURE_RETRY(read(fd, result + size, sizeof result - 1 - size));
    return size == 0 || fail(error, (TineError)(result[0] - '0'), "%s", result + 1);
}

static int connector_start(const char *host, GError **error)
{
    g_autofree char *program = program_find_own("tine-connect", error);
    int ends[2];
    if (!program || (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 &&
                     !fail_errno(error, "cannot make a socket")))
        return -1;
    auto_fd int ours = ends[0];
    auto_fd int theirs = ends[1];
    auto_fd int result = -1;
    const char *argv[] = {program, host, g_getenv("TINE_CA_FILE") ?: "", NULL};
    return g_spawn_async_with_pipes_and_fds(
               NULL, argv, NULL, G_SPAWN_STDIN_FROM_DEV_NULL | G_SPAWN_STDERR_TO_DEV_NULL,
               start_new_session, NULL, -1, -1, -1, &theirs, &(int){CONNECTOR_FD}, 1, NULL, NULL,
               &result, NULL, error) &&
                   await_result(result, error)
               ? g_steal_fd(&ours)
               : -1;
}

static bool token_check(const char *token, GError **error)
{
    if (!*token)
        return fail(error, TINE_ERROR_DENIED,
                    "TINE_HOST is set, but TINE_TOKEN is not; make one with 'tine token create' on "
                    "the engine's host");
    for (const char *each = token; *each; each++)
        if (!g_ascii_isgraph(*each))
            return fail(error, TINE_ERROR_DENIED, "TINE_TOKEN has a character that no token has");
    return true;
}

Client *remote_connect(GError **error)
{
    const char *host = g_getenv("TINE_HOST");
    const char *token = g_getenv("TINE_TOKEN") ?: "";
    if (!token_check(token, error))
        return NULL;
    int fd = connector_start(host, error);
    if (fd < 0) {
        fail_context(error, "cannot reach the engine at %s", host);
        return NULL;
    }
    Client *client = client_new(fd, g_main_context_get_thread_default());
    client_set_token(client, token);
    return client;
}

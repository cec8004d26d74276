#include "snapshot/memory/mapper/client.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cow-store/base/unix-socket.h"

static bool fail_gone(GError **error)
{
    return fail(error, TINE_ERROR_UNAVAILABLE, "QEMU has ended, or has no " MAPPER_LIBRARY);
}

static bool receive_word(int fd, void *word, GError **error)
{
    return TEMP_FAILURE_RETRY(recv(fd, word, sizeof(uint32_t), MSG_WAITALL)) == sizeof(uint32_t) ||
           fail_gone(error);
}

bool mapper_await(int fd, GError **error)
{
    uint32_t version;
    return receive_word(fd, &version, error) &&
           (version == MAPPER_VERSION ||
            fail(error, TINE_ERROR_WRONG_STATE, "QEMU was started by a later release of Tine"));
}

bool mapper_ask(int fd, const MapperRequest *request, MapperDescriptors fds, const void *kept,
                GError **error)
{
    if (!unix_socket_send(fd, request, sizeof *request, (int[]){fds.image, fds.held},
                          fds.held < 0 ? 1 : 2) ||
        !unix_socket_send(fd, kept, request->kept_count * sizeof(uint64_t), NULL, 0)) {
        fail_errno(error, "cannot give QEMU a memory image");
        /* The mapper drops a request that is cut short, and nothing may pass for the rest. */
        shutdown(fd, SHUT_RDWR);
        return false;
    }
    int32_t cause;
    if (!receive_word(fd, &cause, error))
        return false;
    errno = cause;
    return cause == 0 || fail_errno(error, "QEMU cannot map a memory image");
}

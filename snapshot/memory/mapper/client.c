#include "snapshot/memory/mapper/client.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cow-store/base/scope.h"
#include "snapshot/memory/unix-socket.h"

static bool fail_gone(GError **error)
{
    return fail(error, TINE_ERROR_UNAVAILABLE, "QEMU has ended, or has no " MAPPER_LIBRARY);
}

void mapper_loan_clear(MapperLoan *loan)
{
    fd_clear(&loan->maps);
    fd_clear(&loan->pagemap);
    fd_clear(&loan->mem);
}

/* The kernel closes the descriptors that there is no room for: all of them, without a `loan`. */
static bool receive_word(int fd, void *word, MapperLoan *loan, GError **error)
{
    _Alignas(struct cmsghdr) char control[CMSG_LEN(sizeof *loan)];
    struct msghdr message = {
        .msg_iov = &(struct iovec){word, sizeof(uint32_t)},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = loan ? sizeof control : 0,
    };
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_WAITALL | MSG_CMSG_CLOEXEC));
    const struct cmsghdr *header = loan && size > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(loan, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    return size == sizeof(uint32_t) || fail_gone(error);
}

bool mapper_await(int fd, MapperLoan *loan, GError **error)
{
    *loan = (MapperLoan){-1, -1, -1};
    uint32_t version;
    return receive_word(fd, &version, loan, error) &&
           (version <= MAPPER_VERSION ||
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
    if (!receive_word(fd, &cause, NULL, error))
        return false;
    errno = cause;
    return cause == 0 || fail_errno(error, "QEMU cannot map a memory image");
}

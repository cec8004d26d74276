/* tine-mapper.so: one thread inside QEMU that changes which file lies under the guest's RAM.
 *
 * Only a process itself can change its mappings, and QEMU has no command for it. With this, a QEMU
 * can be started before anybody knows which snapshot it will run, a guest can move to a fresh image
 * without leaving its process, and no QEMU ever has an image open for writing.
 *
 * The library is preloaded. It exports only the madvise() of discard.c. */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "snapshot/memory/mapper/discard.h"
#include "snapshot/memory/mapper/protocol.h"

enum {
    BATCH_PAGES = 1024
};

static struct sockaddr_un address = {.sun_family = AF_UNIX};
static int listener;
static bool has_guest;

static bool receive_request(int engine, MapperRequest *request, MapperDescriptors *fds)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *fds)];
    struct msghdr message = {
        .msg_iov = &(struct iovec){request, sizeof *request},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    if (recvmsg(engine, &message, MSG_WAITALL | MSG_CMSG_CLOEXEC) != sizeof *request)
        return false;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *fds = (MapperDescriptors){-1, -1};
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    return true;
}

/* A page that the new image already has is not written, and so stays shared. Without `fresh`, this
 * only reads past the numbers. */
static bool keep_pages(int engine, const MapperRequest *request, char *fresh)
{
    const char *present = (const char *)request->address;
    for (uint64_t left = request->kept_count; left > 0;) {
        uint64_t numbers[BATCH_PAGES];
        size_t count = left < BATCH_PAGES ? left : BATCH_PAGES;
        ssize_t size = (ssize_t)(count * sizeof *numbers);
        if (recv(engine, numbers, size, MSG_WAITALL) != size)
            return false;
        for (size_t i = 0; fresh && i < count; i++) {
            size_t offset = numbers[i] * MAPPER_PAGE_BYTES;
            if (memcmp(fresh + offset, present + offset, MAPPER_PAGE_BYTES) != 0)
                memcpy(fresh + offset, present + offset, MAPPER_PAGE_BYTES);
        }
        left -= count;
    }
    return true;
}

/* The new mapping is made ready to one side, and then takes the old one's place in one step. */
static int32_t replace_ram(int engine, const MapperRequest *request, int image)
{
    size_t size = request->size_bytes;
    char *fresh = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, image, 0);
    if (fresh == MAP_FAILED) {
        int32_t cause = errno;
        keep_pages(engine, request, NULL);
        return cause;
    }
    madvise(fresh, size, MADV_DONTDUMP);

    int32_t cause = keep_pages(engine, request, fresh) ? 0 : ECONNRESET;
    if (!cause && mremap(fresh, size, size, MREMAP_MAYMOVE | MREMAP_FIXED,
                         (void *)request->address) == MAP_FAILED)
        cause = errno;
    if (cause)
        munmap(fresh, size);
    return cause;
}

static void send_version(int engine)
{
    MapperProcFiles files = {
        .maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC),
        .pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC),
        .mem = open("/proc/self/mem", O_RDWR | O_CLOEXEC),
        .faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY),
    };
    size_t size = sizeof files - (files.faults < 0 ? sizeof files.faults : 0);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof files)] = {0};
    struct cmsghdr *header = (struct cmsghdr *)control;
    *header = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &files, sizeof files);
    struct msghdr message = {
        .msg_iov = &(struct iovec){&(uint32_t){MAPPER_VERSION}, sizeof(uint32_t)},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen =
            files.maps < 0 || files.pagemap < 0 || files.mem < 0 ? 0 : CMSG_SPACE(size),
    };
    sendmsg(engine, &message, MSG_NOSIGNAL);
    close(files.maps);
    close(files.pagemap);
    close(files.mem);
    close(files.faults);
}

static void serve_engine(int engine)
{
    send_version(engine);
    MapperRequest request;
    MapperDescriptors fds;
    while (receive_request(engine, &request, &fds)) {
        int32_t cause = replace_ram(engine, &request, fds.image);
        if (!cause)
            discard_set_ram((char *)request.address, request.size_bytes);
        close(fds.image);
        close(fds.held);
        has_guest |= cause == 0;
        send(engine, &cause, sizeof cause, MSG_NOSIGNAL);
    }
}

/* A socket whose file has been deleted can be reached only through a descriptor of that file. So
 * this process keeps one for each socket in its folder, where the next engine finds it in /proc. By
 * the first engine's call, they have all been made. */
static void hold_sockets(void)
{
    DIR *folder = opendir(dirname(address.sun_path));
    if (!folder)
        return;
    for (const struct dirent *file; (file = readdir(folder));) {
        struct stat status;
        int fd = openat(dirfd(folder), file->d_name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISSOCK(status.st_mode)))
            close(fd);
    }
    closedir(folder);
}

static void *serve(void *unused)
{
    for (int engine; (engine = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(engine)) {
        if (!has_guest)
            hold_sockets();
        serve_engine(engine);
        /* A process that was only waiting for a guest is of no use to the next engine. */
        if (!has_guest)
            _exit(0);
    }
    warn("the mapper cannot accept a connection");
    close(listener);
    return NULL;
}

__attribute__((constructor)) static void start(void)
{
    const char *path = getenv(MAPPER_SOCKET_VARIABLE);
    if (!path)
        return;
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, 1) < 0)
        err(1, "cannot listen at %s", path);

    /* Signals are for QEMU's own threads. */
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_t thread;
    errno = pthread_create(&thread, &attributes, serve, NULL);
    if (errno)
        err(1, "cannot start the mapper");
    pthread_attr_destroy(&attributes);
    pthread_setname_np(thread, "tine-mapper");
}

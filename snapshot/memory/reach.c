#include "snapshot/memory/reach.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/parallel.h"
#include "snapshot/memory/pagemap.h"

enum {
    /* What one core copies at a time. */
    STRIDE_PAGES = IOV_MAX,
};

struct Reach {
    pid_t pid;
    char *maps;
    int pagemap_fd;
    int mem_fd; /* -1 while the way is direct */
};

static bool fail_reach(const Reach *reach, GError **error)
{
    return fail_errno(error, "cannot reach the memory of QEMU (process %d)", reach->pid);
}

static char *proc_path(const Reach *reach, const char *name)
{
    return g_strdup_printf("/proc/%d/%s", reach->pid, name);
}

/* QEMU could lend any file that it can open, and the engine would write to it. */
static int borrow(const Reach *reach, const char *name, int *lent)
{
    g_autofree char *path = proc_path(reach, name);
    struct stat expected, actual;
    if (*lent >= 0 && stat(path, &expected) == 0 && fstat(*lent, &actual) == 0 &&
        actual.st_dev == expected.st_dev && actual.st_ino == expected.st_ino)
        return g_steal_fd(lent);
    errno = EPERM;
    return -1;
}

static int open_or_borrow(const Reach *reach, const char *name, int *lent)
{
    g_autofree char *path = proc_path(reach, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 ? fd : borrow(reach, name, lent);
}

/* Nothing is mapped at address 0, and the kernel finds that out only after checking our rights. */
static bool may_copy_directly(pid_t pid)
{
    struct iovec local = {(char[1]){0}, 1}, remote = {NULL, 1};
    return process_vm_readv(pid, &local, 1, &remote, 1, 0) < 0 && errno == EFAULT &&
           process_vm_writev(pid, &local, 1, &remote, 1, 0) < 0 && errno == EFAULT;
}

static char *read_text(int fd)
{
    g_autoptr(GString) text = g_string_new(NULL);
    char part[PAGE_BYTES];
    ssize_t size;
    while ((size = TEMP_FAILURE_RETRY(read(fd, part, sizeof part))) > 0)
        g_string_append_len(text, part, size);
    return size < 0 ? NULL : g_string_free(g_steal_pointer(&text), false);
}

static bool reach_in(Reach *reach, MapperLoan *loan)
{
    auto_fd int maps_fd = open_or_borrow(reach, "maps", &loan->maps);
    reach->maps = maps_fd >= 0 ? read_text(maps_fd) : NULL;
    reach->pagemap_fd = reach->maps ? open_or_borrow(reach, "pagemap", &loan->pagemap) : -1;
    if (reach->pagemap_fd < 0)
        return false;
    if (may_copy_directly(reach->pid))
        return true;
    reach->mem_fd = borrow(reach, "mem", &loan->mem);
    return reach->mem_fd >= 0;
}

Reach *reach_open(pid_t pid, MapperLoan *loan, GError **error)
{
    g_autoptr(Reach) reach = g_new(Reach, 1);
    *reach = (Reach){.pid = pid, .pagemap_fd = -1, .mem_fd = -1};
    if (reach_in(reach, loan))
        return g_steal_pointer(&reach);
    fail_reach(reach, error);
    return NULL;
}

void reach_free(Reach *reach)
{
    fd_clear(&reach->pagemap_fd);
    fd_clear(&reach->mem_fd);
    g_free(reach->maps);
    g_free(reach);
}

char *reach_take_maps(Reach *reach)
{
    return g_steal_pointer(&reach->maps);
}

GArray *reach_list_written(Reach *reach, uint64_t address, uint64_t page_count, GError **error)
{
    g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(uint64_t));
    if (pagemap_list_written(reach->pagemap_fd, address, page_count, numbers))
        return g_steal_pointer(&numbers);
    fail_reach(reach, error);
    return NULL;
}

typedef struct {
    const Reach *reach;
    uint64_t address;
    const RamPages *set;
    bool writing;
} Transfer;

static bool copy_directly(const Transfer *job, struct iovec local, const struct iovec *runs,
                          size_t count)
{
    errno = EFAULT; /* for a copy that stops short */
    return (job->writing ? process_vm_writev : process_vm_readv)(
               job->reach->pid, &local, 1, runs, count, 0) == (ssize_t)local.iov_len;
}

static bool copy_through_file(const Transfer *job, uint8_t *local, const struct iovec *runs,
                              size_t count)
{
    int fd = job->reach->mem_fd;
    for (const struct iovec *run = runs; run < runs + count; local += run++->iov_len) {
        uint64_t address = (uintptr_t)run->iov_base;
        if (job->writing ? !file_write_at(fd, local, run->iov_len, address)
                         : !file_read_at(fd, local, run->iov_len, address))
            return false;
    }
    return true;
}

static bool transfer_stride(size_t first, size_t end, void *data, GError **error)
{
    const Transfer *job = data;
    const uint64_t *numbers = job->set->numbers;
    struct iovec runs[STRIDE_PAGES];
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        if (i > first && numbers[i] == numbers[i - 1] + 1)
            runs[count - 1].iov_len += PAGE_BYTES;
        else
            runs[count++] =
                (struct iovec){(void *)(job->address + numbers[i] * PAGE_BYTES), PAGE_BYTES};

    struct iovec local = {job->set->pages + first * PAGE_BYTES, (end - first) * PAGE_BYTES};
    return (job->reach->mem_fd < 0 ? copy_directly(job, local, runs, count)
                                   : copy_through_file(job, local.iov_base, runs, count)) ||
           fail_reach(job->reach, error);
}

bool reach_read(Reach *reach, uint64_t address, RamPages *set, GError **error)
{
    return parallel_for(set->count, STRIDE_PAGES, transfer_stride,
                        &(Transfer){reach, address, set, false}, error);
}

bool reach_write(Reach *reach, uint64_t address, const RamPages *set, GError **error)
{
    return parallel_for(set->count, STRIDE_PAGES, transfer_stride,
                        &(Transfer){reach, address, set, true}, error);
}

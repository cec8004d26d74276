#include "snapshot/memory/process-memory.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/parallel.h"
#include "snapshot/memory/pagemap.h"

enum {
    /* What one core copies at a time. */
    STRIDE_PAGES = IOV_MAX,
    /* UFFD_FEATURE_WP_ASYNC, which older headers lack. */
    ASYNCHRONOUS_PROTECTION = 1 << 15,
};

struct ProcessMemory {
    pid_t pid;
    char *maps;
    int pagemap_fd;
    int mem_fd;    /* -1 if process_vm_readv() and process_vm_writev() may be used */
    int faults_fd; /* -1 if writes cannot be tracked */
};

static bool fail_access(const ProcessMemory *memory, GError **error)
{
    return fail_errno(error, "cannot reach the memory of QEMU (process %d)", memory->pid);
}

static char *proc_path(const ProcessMemory *memory, const char *name)
{
    return g_strdup_printf("/proc/%d/%s", memory->pid, name);
}

/* QEMU could pass any file that it can open, and the engine would write to it. */
static int take_passed(const ProcessMemory *memory, const char *name, int *passed)
{
    g_autofree char *path = proc_path(memory, name);
    struct stat expected, actual;
    if (*passed >= 0 && stat(path, &expected) == 0 && fstat(*passed, &actual) == 0 &&
        actual.st_dev == expected.st_dev && actual.st_ino == expected.st_ino)
        return g_steal_fd(passed);
    errno = EPERM;
    return -1;
}

static int open_or_take_passed(const ProcessMemory *memory, const char *name, int *passed)
{
    g_autofree char *path = proc_path(memory, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 ? fd : take_passed(memory, name, passed);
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

static int take_faults(int *passed)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", *passed);
    g_autofree char *kind = g_file_read_link(path, NULL);
    struct uffdio_api request = {.api = UFFD_API, .features = ASYNCHRONOUS_PROTECTION};
    bool is_usable = g_strcmp0(kind, "anon_inode:[userfaultfd]") == 0 &&
                     ioctl(*passed, UFFDIO_API, &request) == 0;
    return is_usable ? g_steal_fd(passed) : -1;
}

static bool files_open(ProcessMemory *memory, MapperProcFiles *files)
{
    auto_fd int maps_fd = open_or_take_passed(memory, "maps", &files->maps);
    memory->maps = maps_fd >= 0 ? read_text(maps_fd) : NULL;
    memory->pagemap_fd =
        memory->maps ? open_or_take_passed(memory, "pagemap", &files->pagemap) : -1;
    if (memory->pagemap_fd < 0)
        return false;
    if (may_copy_directly(memory->pid))
        return true;
    memory->mem_fd = take_passed(memory, "mem", &files->mem);
    return memory->mem_fd >= 0;
}

ProcessMemory *process_memory_open(pid_t pid, MapperProcFiles *files, GError **error)
{
    g_autoptr(ProcessMemory) memory = g_new(ProcessMemory, 1);
    *memory = (ProcessMemory){
        .pid = pid, .pagemap_fd = -1, .mem_fd = -1, .faults_fd = take_faults(&files->faults)};
    if (files_open(memory, files))
        return g_steal_pointer(&memory);
    fail_access(memory, error);
    return NULL;
}

void process_memory_free(ProcessMemory *memory)
{
    fd_clear(&memory->pagemap_fd);
    fd_clear(&memory->mem_fd);
    fd_clear(&memory->faults_fd);
    g_free(memory->maps);
    g_free(memory);
}

char *process_memory_take_maps(ProcessMemory *memory)
{
    return g_steal_pointer(&memory->maps);
}

GArray *process_memory_list_written(ProcessMemory *memory, uint64_t address, uint64_t page_count,
                                    GError **error)
{
    g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(uint64_t));
    if (pagemap_list_written(memory->pagemap_fd, address, page_count, numbers))
        return g_steal_pointer(&numbers);
    fail_access(memory, error);
    return NULL;
}

bool process_memory_start_tracking(ProcessMemory *memory, uint64_t address, uint64_t page_count)
{
    struct uffdio_register request = {.range = {address, page_count * PAGE_BYTES},
                                      .mode = UFFDIO_REGISTER_MODE_WP};
    return ioctl(memory->faults_fd, UFFDIO_REGISTER, &request) == 0;
}

void process_memory_stop_tracking(ProcessMemory *memory, uint64_t address, uint64_t page_count)
{
    /* After a failure, closing the descriptor is the only way to be rid of the protection. */
    struct uffdio_range range = {address, page_count * PAGE_BYTES};
    if (ioctl(memory->faults_fd, UFFDIO_UNREGISTER, &range) < 0)
        fd_clear(&memory->faults_fd);
}

GArray *process_memory_list_unprotected(ProcessMemory *memory, uint64_t address,
                                        uint64_t page_count, bool protect, GError **error)
{
    g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(uint64_t));
    if (pagemap_list_unprotected(memory->pagemap_fd, address, page_count, protect, numbers))
        return g_steal_pointer(&numbers);
    fail_access(memory, error);
    return NULL;
}

typedef struct {
    const ProcessMemory *memory;
    uint64_t address;
    const RamPages *set;
    bool writing;
} Transfer;

static bool copy_directly(const Transfer *transfer, struct iovec local, const struct iovec *runs,
                          size_t count)
{
    errno = EFAULT; /* for a copy that stops short */
    return (transfer->writing ? process_vm_writev : process_vm_readv)(
               transfer->memory->pid, &local, 1, runs, count, 0) == (ssize_t)local.iov_len;
}

static bool copy_through_file(const Transfer *transfer, uint8_t *local, const struct iovec *runs,
                              size_t count)
{
    int fd = transfer->memory->mem_fd;
    for (const struct iovec *run = runs; run < runs + count; local += run++->iov_len) {
        uint64_t address = (uintptr_t)run->iov_base;
        if (transfer->writing ? !file_write_at(fd, local, run->iov_len, address)
                              : !file_read_at(fd, local, run->iov_len, address))
            return false;
    }
    return true;
}

static bool transfer_stride(size_t first, size_t end, void *data, GError **error)
{
    const Transfer *transfer = data;
    const uint64_t *numbers = transfer->set->numbers;
    struct iovec runs[STRIDE_PAGES];
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        if (i > first && numbers[i] == numbers[i - 1] + 1)
            runs[count - 1].iov_len += PAGE_BYTES;
        else
            runs[count++] =
                (struct iovec){(void *)(transfer->address + numbers[i] * PAGE_BYTES), PAGE_BYTES};

    struct iovec local = {transfer->set->pages + first * PAGE_BYTES, (end - first) * PAGE_BYTES};
    return (transfer->memory->mem_fd < 0
                ? copy_directly(transfer, local, runs, count)
                : copy_through_file(transfer, local.iov_base, runs, count)) ||
           fail_access(transfer->memory, error);
}

bool process_memory_read(ProcessMemory *memory, uint64_t address, RamPages *set, GError **error)
{
    return parallel_for(set->count, STRIDE_PAGES, transfer_stride,
                        &(Transfer){memory, address, set, false}, error);
}

bool process_memory_write(ProcessMemory *memory, uint64_t address, const RamPages *set,
                          GError **error)
{
    return parallel_for(set->count, STRIDE_PAGES, transfer_stride,
                        &(Transfer){memory, address, set, true}, error);
}

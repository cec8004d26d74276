#include "snapshot/memory/ram.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "snapshot/memory/cache.h"

/* Bits of an entry in /proc/PID/pagemap. */
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)

enum {
    PAGEMAP_BATCH = 16384,
    /* One call of process_vm_readv() moves less than 2 GiB. */
    MAX_RUN_PAGES = 256,
};

struct Ram {
    pid_t pid;
    int pagemap_fd;
    uint64_t address;
    uint64_t page_count;
};

RamPages *ram_pages_new(const uint64_t *numbers, size_t count, GError **error)
{
    void *pages = NULL;
    if (count > 0) {
        pages = mmap(NULL, count * PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                     -1, 0);
        if (pages == MAP_FAILED) {
            fail_errno(error, "cannot hold %zu pages of guest memory", count);
            return NULL;
        }
        /* It is filled while a guest is paused, where each page fault counts. */
        madvise(pages, count * PAGE_BYTES, MADV_HUGEPAGE);
    }
    RamPages *set = g_new(RamPages, 1);
    *set = (RamPages){count, g_memdup2(numbers, count * sizeof *numbers), pages};
    return set;
}

void ram_pages_free(RamPages *set)
{
    if (set->pages)
        munmap(set->pages, set->count * PAGE_BYTES);
    g_free(set->numbers);
    g_free(set);
}

/* The kernel may list one mapping as several adjacent areas. */
static bool find_mapping(char *maps, uint64_t *start, uint64_t *end)
{
    *start = *end = 0;
    for (char *line; (line = strsep(&maps, "\n"));) {
        if (!g_str_has_suffix(line, MEMORY_IMAGE_SUFFIX) &&
            !g_str_has_suffix(line, MEMORY_IMAGE_SUFFIX " (deleted)"))
            continue;
        uint64_t from = g_ascii_strtoull(line, &line, 16);
        uint64_t to = g_ascii_strtoull(line + 1, &line, 16);
        if (!g_str_has_prefix(line, " rw-p ") || (*end && from != *end))
            return false;
        if (!*end)
            *start = from;
        *end = to;
    }
    return *end != 0;
}

static bool fail_access(pid_t pid, GError **error)
{
    if (errno == EPERM || errno == EACCES)
        return fail(error, TINE_ERROR_DENIED,
                    "the engine may not reach the memory of QEMU (process %d); allow ptrace, in a "
                    "container with the capability SYS_PTRACE",
                    pid);
    return fail_errno(error, "cannot reach the memory of QEMU (process %d)", pid);
}

Ram *ram_open(pid_t pid, uint64_t size_bytes, GError **error)
{
    g_autofree char *pagemap_path = g_strdup_printf("/proc/%d/pagemap", pid);
    g_autofree char *maps_path = g_strdup_printf("/proc/%d/maps", pid);
    g_autofree char *maps = NULL;
    auto_fd int pagemap_fd = open(pagemap_path, O_RDONLY | O_CLOEXEC);
    if (pagemap_fd < 0 || !g_file_get_contents(maps_path, &maps, NULL, NULL)) {
        fail_access(pid, error);
        return NULL;
    }

    uint64_t start, end;
    if (!find_mapping(maps, &start, &end) || end - start != size_bytes) {
        fail(error, TINE_ERROR_FAILED, "QEMU (process %d) has not mapped its memory image", pid);
        return NULL;
    }
    Ram *ram = g_new(Ram, 1);
    *ram = (Ram){pid, g_steal_fd(&pagemap_fd), start, size_bytes / PAGE_BYTES};
    return ram;
}

void ram_free(Ram *ram)
{
    close(ram->pagemap_fd);
    g_free(ram);
}

static GArray *list_changed(Ram *ram, GError **error)
{
    g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(uint64_t));
    g_autofree uint64_t *entries = g_new(uint64_t, PAGEMAP_BATCH);
    for (uint64_t first = 0; first < ram->page_count; first += PAGEMAP_BATCH) {
        size_t count = MIN(PAGEMAP_BATCH, ram->page_count - first);
        if (!file_read_at(ram->pagemap_fd, entries, count * sizeof *entries,
                          (ram->address / PAGE_BYTES + first) * sizeof *entries)) {
            fail_access(ram->pid, error);
            return NULL;
        }
        for (size_t i = 0; i < count; i++) {
            uint64_t number = first + i;
            if ((entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) && !(entries[i] & PAGEMAP_FILE))
                g_array_append_val(numbers, number);
        }
    }
    return g_steal_pointer(&numbers);
}

/* Describes the pages of `set` from `*next` on as runs in QEMU's address space, until IOV_MAX runs
 * are filled. Moves `*next` past them. */
static size_t gather_runs(Ram *ram, const RamPages *set, size_t *next, struct iovec *runs)
{
    size_t count = 0;
    while (*next < set->count && count < IOV_MAX) {
        const uint64_t *numbers = set->numbers + *next;
        size_t length = 1;
        while (length < MAX_RUN_PAGES && *next + length < set->count &&
               numbers[length] == numbers[0] + length)
            length++;
        runs[count++] =
            (struct iovec){(void *)(ram->address + numbers[0] * PAGE_BYTES), length * PAGE_BYTES};
        *next += length;
    }
    return count;
}

static bool transfer(Ram *ram, const RamPages *set, typeof(process_vm_readv) *move, GError **error)
{
    struct iovec runs[IOV_MAX];
    for (size_t next = 0; next < set->count;) {
        size_t first = next;
        size_t run_count = gather_runs(ram, set, &next, runs);
        struct iovec local = {set->pages + first * PAGE_BYTES, (next - first) * PAGE_BYTES};
        errno = EFAULT; /* for a transfer that stops short */
        if (move(ram->pid, &local, 1, runs, run_count, 0) != (ssize_t)local.iov_len)
            return fail_access(ram->pid, error);
    }
    return true;
}

RamPages *ram_copy_changed(Ram *ram, GError **error)
{
    g_autoptr(GArray) numbers = list_changed(ram, error);
    if (!numbers)
        return NULL;
    g_autoptr(RamPages) set = ram_pages_new((uint64_t *)(void *)numbers->data, numbers->len, error);
    return set && transfer(ram, set, process_vm_readv, error) ? g_steal_pointer(&set) : NULL;
}

bool ram_write(Ram *ram, const RamPages *set, GError **error)
{
    for (size_t i = 0; i < set->count; i++)
        g_assert(set->numbers[i] < ram->page_count);
    return transfer(ram, set, process_vm_writev, error);
}

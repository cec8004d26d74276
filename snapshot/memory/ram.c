#include "snapshot/memory/ram.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/uio.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "snapshot/memory/mapper/client.h"

/* What QEMU calls the empty RAM that it starts with. */
#define BLANK_NAME "memfd:memory-backend-memfd"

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
    int mapper_fd;
    int pagemap_fd;
    uint64_t address;
    uint64_t page_count;
    Tree image;
};

static bool fail_access(pid_t pid, GError **error)
{
    if (errno == EPERM || errno == EACCES)
        return fail(error, TINE_ERROR_DENIED,
                    "the engine may not reach the memory of QEMU (process %d); allow ptrace, in a "
                    "container with the capability SYS_PTRACE",
                    pid);
    return fail_errno(error, "cannot reach the memory of QEMU (process %d)", pid);
}

/* Whether a line of /proc/PID/maps is of guest RAM. If so, it sets what the file holds. */
static bool is_guest_ram(char *line, Tree *image)
{
    char *name = strrchr(line, '/');
    if (!name)
        return false;
    name[strcspn(name, " ")] = '\0'; /* it may go on " (deleted)" */
    return g_str_equal(name + 1, BLANK_NAME) || memory_image_parse_name(name + 1, image);
}

/* The kernel may list one mapping as several adjacent areas. */
static bool find_mapping(Ram *ram, char *maps)
{
    uint64_t end = 0;
    for (char *line; (line = strsep(&maps, "\n"));) {
        Tree image = ram->image;
        if (!is_guest_ram(line, &image))
            continue;
        uint64_t from = g_ascii_strtoull(line, &line, 16);
        uint64_t to = g_ascii_strtoull(line + 1, &line, 16);
        if (!g_str_has_prefix(line, " rw-p ") || (end && from != end))
            return false;
        if (!end)
            ram->address = from;
        end = to;
        ram->image = image;
    }
    return end - ram->address == ram->page_count * PAGE_BYTES &&
           end - ram->address == ram->image.size_bytes;
}

Ram *ram_open(pid_t pid, int mapper_fd, uint64_t size_bytes, GError **error)
{
    g_autoptr(Ram) ram = g_new(Ram, 1);
    *ram = (Ram){pid, mapper_fd, -1, 0, size_bytes / PAGE_BYTES, tree_empty(size_bytes)};
    if (!mapper_await(mapper_fd, error))
        return NULL;

    g_autofree char *pagemap_path = g_strdup_printf("/proc/%d/pagemap", pid);
    g_autofree char *maps_path = g_strdup_printf("/proc/%d/maps", pid);
    g_autofree char *maps = NULL;
    ram->pagemap_fd = open(pagemap_path, O_RDONLY | O_CLOEXEC);
    if (ram->pagemap_fd < 0 || !g_file_get_contents(maps_path, &maps, NULL, NULL)) {
        fail_access(pid, error);
        return NULL;
    }
    if (!find_mapping(ram, maps)) {
        fail(error, TINE_ERROR_FAILED, "QEMU (process %d) has not mapped the guest's RAM", pid);
        return NULL;
    }
    return g_steal_pointer(&ram);
}

void ram_free(Ram *ram)
{
    fd_clear(&ram->mapper_fd);
    fd_clear(&ram->pagemap_fd);
    g_free(ram);
}

const Tree *ram_image(const Ram *ram)
{
    return &ram->image;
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

static bool map_image(Ram *ram, const MemoryImage *image, const GArray *kept, GError **error)
{
    g_assert(image->tree.size_bytes == ram->image.size_bytes);
    MapperRequest request = {ram->address, ram->image.size_bytes, kept ? kept->len : 0};
    if (!mapper_ask(ram->mapper_fd, &request, image->fd, kept ? kept->data : NULL, error))
        return false;
    ram->image = image->tree;
    return true;
}

bool ram_load(Ram *ram, const MemoryImage *image, GError **error)
{
    for (size_t i = 0; i < image->patch->count; i++)
        g_assert(image->patch->numbers[i] < ram->page_count);
    return map_image(ram, image, NULL, error) &&
           transfer(ram, image->patch, process_vm_writev, error);
}

/* A page that is neither changed nor in `between` is the same in the guest and in both images. */
bool ram_move(Ram *ram, const MemoryImage *image, const TreeDiff *between, GError **error)
{
    g_autoptr(GArray) kept = list_changed(ram, error);
    if (!kept)
        return false;
    for (size_t i = 0, next = 0, changed = kept->len; between && i < between->count; i++) {
        while (next < changed && g_array_index(kept, uint64_t, next) < between->numbers[i])
            next++;
        if (next == changed || g_array_index(kept, uint64_t, next) != between->numbers[i])
            g_array_append_val(kept, between->numbers[i]);
    }
    return map_image(ram, image, kept, error);
}

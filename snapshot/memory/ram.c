#include "snapshot/memory/ram.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/uio.h>

#include "cow-store/base/scope.h"
#include "cow-store/store/parallel.h"
#include "snapshot/memory/mapper/client.h"
#include "snapshot/memory/pagemap.h"

/* What QEMU calls the empty RAM that it starts with. */
#define BLANK_NAME "memfd:memory-backend-memfd"

enum {
    /* What one core copies at a time. */
    STRIDE_PAGES = IOV_MAX,
    /* For what a guest writes until it is paused. */
    SPARE_PAGES = 128,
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
    if (pagemap_list_written(ram->pagemap_fd, ram->address, ram->page_count, numbers))
        return g_steal_pointer(&numbers);
    fail_access(ram->pid, error);
    return NULL;
}

typedef struct {
    const Ram *ram;
    const RamPages *set;
    typeof(process_vm_readv) *move;
} Transfer;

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
                (struct iovec){(void *)(job->ram->address + numbers[i] * PAGE_BYTES), PAGE_BYTES};

    struct iovec local = {job->set->pages + first * PAGE_BYTES, (end - first) * PAGE_BYTES};
    errno = EFAULT; /* for a transfer that stops short */
    return job->move(job->ram->pid, &local, 1, runs, count, 0) == (ssize_t)local.iov_len ||
           fail_access(job->ram->pid, error);
}

static bool transfer(Ram *ram, const RamPages *set, typeof(process_vm_readv) *move, GError **error)
{
    return parallel_for(set->count, STRIDE_PAGES, transfer_stride, &(Transfer){ram, set, move},
                        error);
}

RamPages *ram_make_room(Ram *ram, GError **error)
{
    g_autoptr(GArray) numbers = list_changed(ram, error);
    return numbers ? ram_pages_new(numbers->len + numbers->len / 16 + SPARE_PAGES, error) : NULL;
}

RamPages *ram_copy_changed(Ram *ram, RamPages *room, GError **error)
{
    g_autoptr(GArray) numbers = list_changed(ram, error);
    if (!numbers)
        return NULL;
    g_autoptr(RamPages) set =
        numbers->len <= room->capacity ? ram_pages_ref(room) : ram_pages_new(numbers->len, error);
    if (!set)
        return NULL;
    ram_pages_set_numbers(set, (uint64_t *)(void *)numbers->data, numbers->len);
    return transfer(ram, set, process_vm_readv, error) ? g_steal_pointer(&set) : NULL;
}

static bool map_image(Ram *ram, const MemoryImage *image, const GArray *kept, int held_fd,
                      GError **error)
{
    g_assert(image->tree.size_bytes == ram->image.size_bytes);
    MapperRequest request = {ram->address, ram->image.size_bytes, kept ? kept->len : 0};
    if (!mapper_ask(ram->mapper_fd, &request, (MapperDescriptors){image->fd, held_fd},
                    kept ? kept->data : NULL, error))
        return false;
    ram->image = image->tree;
    return true;
}

bool ram_load(Ram *ram, const MemoryImage *image, GError **error)
{
    for (size_t i = 0; i < image->patch->count; i++)
        g_assert(image->patch->numbers[i] < ram->page_count);
    return map_image(ram, image, NULL, -1, error) &&
           transfer(ram, image->patch, process_vm_writev, error);
}

/* A page that is neither changed nor in `between` is the same in the guest and in both images. */
bool ram_move(Ram *ram, const MemoryImage *image, const TreeDiff *between, int held_fd,
              GError **error)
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
    return map_image(ram, image, kept, held_fd, error);
}

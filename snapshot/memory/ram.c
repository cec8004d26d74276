#include "snapshot/memory/ram.h"

#include <fcntl.h>

#include "cow-store/base/scope.h"
#include "snapshot/memory/mapper/client.h"
#include "snapshot/memory/reach.h"

/* What QEMU calls the empty RAM that it starts with. */
#define BLANK_NAME "memfd:memory-backend-memfd"

enum {
    /* For what a guest writes until it is paused. */
    SPARE_PAGES = 128,
};

struct Ram {
    int mapper_fd;
    Reach *reach;
    uint64_t address;
    uint64_t page_count;
    Store *store;
    Tree image;
    Pin *pin;     /* of that, whose file may be gone from the cache */
    int image_fd; /* -1 for blank RAM, or if the file was gone when the process was adopted */
};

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
        bool has_file = !g_str_has_suffix(line, " (deleted)");
        if (!is_guest_ram(line, &image))
            continue;
        uint64_t from = g_ascii_strtoull(line, &line, 16);
        uint64_t to = g_ascii_strtoull(line + 1, &line, 16);
        if (!g_str_has_prefix(line, " rw-p ") || (end && from != end))
            return false;
        if (!end)
            ram->address = from;
        if (!end && has_file)
            ram->image_fd = open(strchr(line, '/'), O_RDONLY | O_NOATIME | O_CLOEXEC);
        end = to;
        ram->image = image;
    }
    return end - ram->address == ram->page_count * PAGE_BYTES &&
           end - ram->address == ram->image.size_bytes;
}

Ram *ram_open(Store *store, pid_t pid, int mapper_fd, uint64_t size_bytes, GError **error)
{
    g_autoptr(Ram) ram = g_new(Ram, 1);
    *ram = (Ram){
        .mapper_fd = mapper_fd,
        .page_count = size_bytes / PAGE_BYTES,
        .store = store,
        .image = tree_empty(size_bytes),
        .image_fd = -1,
    };
    g_auto(MapperLoan) loan;
    if (mapper_await(mapper_fd, &loan, error))
        ram->reach = reach_open(pid, &loan, error);
    if (!ram->reach)
        return NULL;

    g_autofree char *maps = reach_take_maps(ram->reach);
    if (!find_mapping(ram, maps)) {
        fail(error, TINE_ERROR_FAILED, "QEMU (process %d) has not mapped the guest's RAM", pid);
        return NULL;
    }
    ram->pin = pin_new(store, &ram->image, 1);
    return g_steal_pointer(&ram);
}

void ram_free(Ram *ram)
{
    fd_clear(&ram->mapper_fd);
    fd_clear(&ram->image_fd);
    g_clear_pointer(&ram->reach, reach_free);
    g_clear_pointer(&ram->pin, pin_free);
    g_free(ram);
}

const Tree *ram_image(const Ram *ram)
{
    return &ram->image;
}

/* A guest that may have read wrong pages is neither saved nor moved off them. */
static GArray *list_changed(Ram *ram, GError **error)
{
    if (ram->image_fd >= 0 && memory_image_is_lost(ram->image_fd)) {
        fail(error, TINE_ERROR_DAMAGED,
             "the host failed to write its memory image to its own disk, so its memory may be "
             "wrong; stop and resume it, or use 'tine rollback --discard'");
        return NULL;
    }
    return reach_list_written(ram->reach, ram->address, ram->page_count, error);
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
    return reach_read(ram->reach, ram->address, set, error) ? g_steal_pointer(&set) : NULL;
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
    fd_clear(&ram->image_fd);
    ram->image_fd = fcntl(image->fd, F_DUPFD_CLOEXEC, 0);
    pin_free(ram->pin);
    ram->pin = pin_new(ram->store, &ram->image, 1);
    return true;
}

bool ram_load(Ram *ram, const MemoryImage *image, GError **error)
{
    for (size_t i = 0; i < image->patch->count; i++)
        g_assert(image->patch->numbers[i] < ram->page_count);
    return map_image(ram, image, NULL, -1, error) &&
           reach_write(ram->reach, ram->address, image->patch, error);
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

/* The mapper, a thread inside QEMU, changes which image is mapped (mapper/protocol.h). All else is
 * done from outside, through a ProcessMemory: finding the mapping, listing the pages that were
 * written, and copying pages in and out. */
#include "snapshot/memory/ram.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cow-store/base/scope.h"
#include "snapshot/memory/mapper/protocol.h"
#include "snapshot/memory/process-memory.h"
#include "snapshot/memory/unix-socket.h"

/* What QEMU calls the empty RAM that it starts with. */
#define BLANK_NAME "memfd:memory-backend-memfd"

enum {
    /* For what a guest writes until it is paused. */
    SPARE_PAGES = 128,
    /* Storing ahead takes this much at a time, and ends with a round that had no more. */
    CHUNK_PAGES = (32 << 20) / PAGE_BYTES,
};

struct Ram {
    int mapper_fd;
    ProcessMemory *memory;
    uint64_t address;
    uint64_t page_count;
    Store *store;
    Tree image;
    Pin *pin;        /* on `image`, whose file may be gone from the cache */
    int image_fd;    /* -1 for blank RAM, or if the file was gone when the process was adopted */
    bool *is_stored; /* for each page, while storing ahead; otherwise NULL */
};

/* The engine's end of the mapper's protocol */

static bool fail_gone(GError **error)
{
    return fail(error, TINE_ERROR_UNAVAILABLE, "QEMU has ended, or has no " MAPPER_LIBRARY);
}

static void proc_files_clear(MapperProcFiles *files)
{
    fd_clear(&files->maps);
    fd_clear(&files->pagemap);
    fd_clear(&files->mem);
    fd_clear(&files->faults);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MapperProcFiles, proc_files_clear)

/* The kernel closes the descriptors that there is no room for: all of them, without a `files`. */
static bool receive_word(int fd, void *word, MapperProcFiles *files, GError **error)
{
    _Alignas(struct cmsghdr) char control[CMSG_LEN(sizeof *files)];
    struct msghdr message = {
        .msg_iov = &(struct iovec){word, sizeof(uint32_t)},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = files ? sizeof control : 0,
    };
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_WAITALL | MSG_CMSG_CLOEXEC));
    const struct cmsghdr *header = files && size > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(files, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    return size == sizeof(uint32_t) || fail_gone(error);
}

/* For a new connection. Returns once the mapper serves it. A file that it has not passed is -1. */
static bool mapper_await(int fd, MapperProcFiles *files, GError **error)
{
    *files = (MapperProcFiles){-1, -1, -1, -1};
    uint32_t version;
    return receive_word(fd, &version, files, error) &&
           (version == MAPPER_VERSION ||
            fail(error, TINE_ERROR_WRONG_STATE, "QEMU was started by another release of Tine"));
}

/* `fds.held` may be -1. After a failure the RAM is as it was, or the process has ended. */
static bool mapper_ask(int fd, const MapperRequest *request, MapperDescriptors fds,
                       const void *kept, GError **error)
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

/* Opening */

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
    g_auto(MapperProcFiles) files;
    if (mapper_await(mapper_fd, &files, error))
        ram->memory = process_memory_open(pid, &files, error);
    if (!ram->memory)
        return NULL;

    g_autofree char *maps = process_memory_take_maps(ram->memory);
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
    g_clear_pointer(&ram->memory, process_memory_free);
    g_clear_pointer(&ram->pin, pin_free);
    g_free(ram->is_stored);
    g_free(ram);
}

const Tree *ram_image(const Ram *ram)
{
    return &ram->image;
}

/* Capturing and moving */

static uint64_t number_at(const GArray *numbers, size_t index)
{
    return index < numbers->len ? g_array_index(numbers, uint64_t, index) : UINT64_MAX;
}

/* What was written since it was stored ahead, and what was stored and then discarded by QEMU. */
static GArray *list_stale(Ram *ram, const GArray *written, GError **error)
{
    g_autoptr(GArray) unprotected =
        process_memory_list_unprotected(ram->memory, ram->address, ram->page_count, false, error);
    if (!unprotected)
        return NULL;
    GArray *stale = g_array_new(false, false, sizeof(uint64_t));
    size_t next_written = 0, next_unprotected = 0;
    for (uint64_t number = 0; number < ram->page_count; number++) {
        bool is_written = number_at(written, next_written) == number;
        bool is_unprotected = number_at(unprotected, next_unprotected) == number;
        if (is_unprotected || is_written != ram->is_stored[number])
            g_array_append_val(stale, number);
        next_written += is_written;
        next_unprotected += is_unprotected;
    }
    return stale;
}

bool ram_check(const Ram *ram, GError **error)
{
    return ram->image_fd < 0 || !memory_image_is_lost(ram->image_fd) ||
           fail(error, TINE_ERROR_DAMAGED,
                "the host failed to write its memory image to its own disk, so its memory may be "
                "wrong; stop and resume it, or use 'tine rollback --discard'");
}

/* A guest that may have read wrong pages is neither saved nor moved off them. */
static GArray *list_changed(Ram *ram, GError **error)
{
    if (!ram_check(ram, error))
        return NULL;
    g_autoptr(GArray) written =
        process_memory_list_written(ram->memory, ram->address, ram->page_count, error);
    return written && ram->is_stored ? list_stale(ram, written, error) : g_steal_pointer(&written);
}

/* The pages are protected before they are read, so a write that tears one makes it stale. */
static bool store_round(Ram *ram, RamPages *buffer, Ingest *ingest, Tree *base, size_t *count,
                        GError **error)
{
    g_autoptr(GArray) numbers =
        process_memory_list_unprotected(ram->memory, ram->address, ram->page_count, true, error);
    if (!numbers)
        return false;
    *count = numbers->len;
    for (size_t i = 0; i < numbers->len; i++)
        ram->is_stored[number_at(numbers, i)] = true;
    for (size_t done = 0; done < numbers->len; done += CHUNK_PAGES) {
        RamPages chunk = *buffer;
        chunk.numbers = &g_array_index(numbers, uint64_t, done);
        chunk.count = MIN(numbers->len - done, CHUNK_PAGES);
        if (!process_memory_read(ram->memory, ram->address, &chunk, error) ||
            !tree_update(ingest, base, chunk.numbers, chunk.pages, chunk.count, base, error))
            return false;
    }
    return true;
}

bool ram_store_ahead(Ram *ram, size_t least_pages, Ingest *ingest, Tree *base, size_t *count,
                     GError **error)
{
    *base = ram->image;
    *count = 0;
    g_autoptr(GArray) changed = list_changed(ram, error);
    if (!changed || changed->len <= least_pages ||
        !process_memory_start_tracking(ram->memory, ram->address, ram->page_count))
        return changed != NULL;
    *count = changed->len;
    ram->is_stored = g_new0(bool, ram->page_count);
    g_autoptr(RamPages) buffer = ram_pages_new(CHUNK_PAGES, error);

    /* A guest that writes as fast as we store would never be caught up with. */
    for (size_t last = SIZE_MAX, stored; buffer; last = stored) {
        if (!store_round(ram, buffer, ingest, base, &stored, error))
            return false;
        if (stored <= CHUNK_PAGES || stored > last / 2)
            return true;
    }
    return false;
}

void ram_end_storing_ahead(Ram *ram)
{
    if (ram->is_stored)
        process_memory_stop_tracking(ram->memory, ram->address, ram->page_count);
    g_clear_pointer(&ram->is_stored, g_free);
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
    return process_memory_read(ram->memory, ram->address, set, error) ? g_steal_pointer(&set)
                                                                      : NULL;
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
           process_memory_write(ram->memory, ram->address, image->patch, error);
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

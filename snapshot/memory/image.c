#include "snapshot/memory/image.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/parallel.h"

#define SUFFIX ".ram"

enum {
    HUGE_PAGE_PAGES = 512,
    LOST_MTIME = 1,
};

/* Without this, the pages come when they are first written. */
static bool populate(size_t first, size_t end, void *pages, GError **error)
{
    madvise((char *)pages + first * PAGE_BYTES, (end - first) * PAGE_BYTES, MADV_POPULATE_WRITE);
    return true;
}

RamPages *ram_pages_new(size_t capacity, GError **error)
{
    /* The kernel aligns a mapping of whole huge pages. */
    capacity = (capacity + HUGE_PAGE_PAGES - 1) / HUGE_PAGE_PAGES * HUGE_PAGE_PAGES;
    void *pages = NULL;
    if (capacity > 0) {
        pages = mmap(NULL, capacity * PAGE_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (pages == MAP_FAILED) {
            fail_errno(error, "cannot hold %zu pages of guest memory", capacity);
            return NULL;
        }
        madvise(pages, capacity * PAGE_BYTES, MADV_HUGEPAGE);
        /* libvirt forks for each QEMU, after which a write here would fault again, in the pause. */
        madvise(pages, capacity * PAGE_BYTES, MADV_DONTFORK);
        parallel_for(capacity, 2 * HUGE_PAGE_PAGES, populate, pages, NULL);
    }
    RamPages *set = g_atomic_rc_box_new(RamPages);
    *set = (RamPages){.pages = pages, .capacity = capacity};
    return set;
}

void ram_pages_set_numbers(RamPages *set, const uint64_t *numbers, size_t count)
{
    g_assert(count <= set->capacity && !set->numbers);
    set->count = count;
    set->numbers = g_memdup2(numbers, count * sizeof *numbers);
}

RamPages *ram_pages_ref(RamPages *set)
{
    return g_atomic_rc_box_acquire(set);
}

static void ram_pages_clear(void *data)
{
    RamPages *set = data;
    if (set->pages)
        munmap(set->pages, set->capacity * PAGE_BYTES);
    g_free(set->numbers);
}

void ram_pages_unref(RamPages *set)
{
    g_atomic_rc_box_release_full(set, ram_pages_clear);
}

void memory_image_free(MemoryImage *image)
{
    fd_clear(&image->fd);
    g_clear_pointer(&image->pin, pin_free);
    g_clear_pointer(&image->patch, ram_pages_unref);
    g_free(image);
}

static bool is_cached(void *pages, size_t count)
{
    unsigned char flags[HUGE_PAGE_PAGES];
    if (mincore(pages, count * PAGE_BYTES, flags) < 0)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!(flags[i] & 1))
            return false;
    return true;
}

/* It goes by large blocks, holes and all, since an image has thousands of small holes. */
void memory_image_read_ahead(const MemoryImage *image)
{
    const off_t block = (off_t)HUGE_PAGE_PAGES * PAGE_BYTES, size = (off_t)image->tree.size_bytes;
    char *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, image->fd, 0);
    if (mapping == MAP_FAILED)
        return;
    for (off_t at = 0; (at = lseek(image->fd, at, SEEK_DATA)) >= 0 && at < size; at += block) {
        at -= at % block;
        size_t length = MIN(block, size - at);
        if (!is_cached(mapping + at, length / PAGE_BYTES))
            madvise(mapping + at, length, MADV_POPULATE_READ);
    }
    munmap(mapping, size);
}

/* Waiting for any range reports the whole file's error. The kernel reports it only once, so the
 * file's time keeps it for the image's other users, and for the next engine. */
bool memory_image_is_lost(int fd)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    LOCK_SCOPE(&lock);
    struct stat status;
    if (fstat(fd, &status) < 0)
        return false;
    if (sync_file_range(fd, status.st_size, 1, SYNC_FILE_RANGE_WAIT_BEFORE) == 0 ||
        (errno != EIO && errno != ENOSPC && errno != EDQUOT))
        return status.st_mtim.tv_sec == LOST_MTIME;
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_sec = LOST_MTIME}});
    return true;
}

char *memory_image_name(const Tree *tree)
{
    g_autofree char *root = page_id_to_text(&tree->root);
    return g_strdup_printf("%s-%" PRIu64 "-%s" SUFFIX, host_boot_id(), tree->size_bytes, root);
}

bool memory_image_parse_name(const char *name, Tree *tree)
{
    if (!g_str_has_prefix(name, host_boot_id()) || name[strlen(host_boot_id())] != '-')
        return false;
    char *root;
    tree->size_bytes = g_ascii_strtoull(name + strlen(host_boot_id()) + 1, &root, 10);
    if (*root++ != '-' || strspn(root, "0123456789abcdef") != 2 * PAGE_ID_BYTES)
        return false;
    for (size_t i = 0; i < PAGE_ID_BYTES; i++, root += 2)
        tree->root.bytes[i] = g_ascii_xdigit_value(root[0]) << 4 | g_ascii_xdigit_value(root[1]);
    return g_str_equal(root, SUFFIX);
}

/* QEMU discards a free page with MADV_DONTNEED, and promises the guest that the page is then either
 * zero or unchanged. In a private mapping of a file it would be neither: it would go back to what
 * the memory image holds. That would break a guest which zeroes pages as it frees them, and put a
 * secret that it had wiped into its later snapshots.
 *
 * So this takes the place of madvise(). A page is discarded only where the image has a hole. Over
 * the image's data, a page that the guest has written is zeroed, so that it takes no room in a
 * snapshot, and any other stays shared. */
#include "snapshot/memory/mapper/discard.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "snapshot/memory/mapper/protocol.h"

/* Bits of an entry of /proc/self/pagemap. */
#define ENTRY_PRESENT (UINT64_C(1) << 63)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_FILE (UINT64_C(1) << 61)

enum {
    BATCH_PAGES = 512
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    char *address;
    size_t size_bytes;
    int image_fd;
    int pagemap_fd;
} ram = {.image_fd = -1, .pagemap_fd = -1};

void discard_set_ram(char *address, size_t size_bytes, int image_fd)
{
    pthread_mutex_lock(&lock);
    if (ram.image_fd >= 0)
        close(ram.image_fd);
    if (ram.pagemap_fd < 0)
        ram.pagemap_fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    ram.address = address;
    ram.size_bytes = size_bytes;
    ram.image_fd = image_fd;
    pthread_mutex_unlock(&lock);
}

static void zero_written_pages(char *start, const char *end)
{
    while (start < end) {
        uint64_t entries[BATCH_PAGES];
        size_t count = MIN(BATCH_PAGES, (size_t)(end - start) / MAPPER_PAGE_BYTES);
        off_t offset = (off_t)((uintptr_t)start / MAPPER_PAGE_BYTES * sizeof *entries);
        if (pread(ram.pagemap_fd, entries, count * sizeof *entries, offset) !=
            (ssize_t)(count * sizeof *entries))
            return;
        for (size_t i = 0; i < count; i++, start += MAPPER_PAGE_BYTES)
            if ((entries[i] & (ENTRY_PRESENT | ENTRY_SWAPPED)) && !(entries[i] & ENTRY_FILE))
                memset(start, 0, MAPPER_PAGE_BYTES);
    }
}

/* The start of the first page from `offset` on that has any data, or else `end`. */
static off_t find_data(off_t offset, off_t end)
{
    off_t found = lseek(ram.image_fd, offset, SEEK_DATA);
    if (found < 0)
        return errno == ENXIO ? end : offset;
    return MIN(found - found % MAPPER_PAGE_BYTES, end);
}

/* The end of the run of pages with data that begins at `offset`, or else `end`. */
static off_t find_hole(off_t offset, off_t end)
{
    off_t found = lseek(ram.image_fd, offset + MAPPER_PAGE_BYTES - 1, SEEK_HOLE);
    return found < 0 ? end : MIN(roundup(found, MAPPER_PAGE_BYTES), end);
}

static void discard(off_t offset, off_t end)
{
    while (offset < end) {
        off_t data = find_data(offset, end);
        syscall(SYS_madvise, ram.address + offset, data - offset, MADV_DONTNEED);
        offset = data < end ? find_hole(data, end) : end;
        zero_written_pages(ram.address + data, ram.address + offset);
    }
}

static bool discard_if_ram(void *address, size_t size)
{
    pthread_mutex_lock(&lock);
    uintptr_t offset = (uintptr_t)address - (uintptr_t)ram.address;
    bool is_ram = offset < ram.size_bytes;
    if (is_ram && !getenv(MAPPER_KEEP_VARIABLE))
        discard((off_t)offset, (off_t)(offset + MIN(size, ram.size_bytes - offset)));
    pthread_mutex_unlock(&lock);
    return is_ram;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library declares it */
__attribute__((visibility("default"))) int madvise(void *address, size_t size, int advice)
{
    if (advice == MADV_DONTNEED && discard_if_ram(address, size))
        return 0;
    return (int)syscall(SYS_madvise, address, size, advice);
}

/* QEMU discards a free page with MADV_DONTNEED, and promises the guest that the page is then either
 * zero or unchanged. In a private mapping of a file it would be neither: it would go back to what
 * the memory image holds. That would break a guest which zeroes pages as it frees them, and put a
 * secret that it had wiped into its later snapshots.
 *
 * So this takes the place of madvise(). It leaves alone the pages that are still shared with the
 * image. It discards the others, and zeroes each that has then gone back to some data. */
#include "snapshot/memory/mapper/discard.h"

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
    int pagemap_fd;
} ram = {.pagemap_fd = -1};

void discard_set_ram(char *address, size_t size_bytes)
{
    pthread_mutex_lock(&lock);
    if (ram.pagemap_fd < 0)
        ram.pagemap_fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    ram.address = address;
    ram.size_bytes = size_bytes;
    pthread_mutex_unlock(&lock);
}

static void discard_written(char *pages, size_t count)
{
    static const char zeros[MAPPER_PAGE_BYTES];
    syscall(SYS_madvise, pages, count * sizeof zeros, MADV_DONTNEED);
    for (char *page = pages; page < pages + count * sizeof zeros; page += sizeof zeros)
        if (memcmp(page, zeros, sizeof zeros) != 0)
            memset(page, 0, sizeof zeros);
}

static bool is_written(uint64_t entry)
{
    return (entry & (ENTRY_PRESENT | ENTRY_SWAPPED)) && !(entry & ENTRY_FILE);
}

static void discard_batch(char *pages, size_t count)
{
    uint64_t entries[BATCH_PAGES];
    ssize_t size = (ssize_t)(count * sizeof *entries);
    off_t offset = (off_t)((uintptr_t)pages / MAPPER_PAGE_BYTES * sizeof *entries);
    if (pread(ram.pagemap_fd, entries, size, offset) != size)
        return;
    for (size_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count && is_written(entries[end]))
            end++;
        if (end > first)
            discard_written(pages + first * MAPPER_PAGE_BYTES, end - first);
    }
}

static void discard(char *pages, size_t count)
{
    for (size_t done = 0; done < count; done += BATCH_PAGES)
        discard_batch(pages + done * MAPPER_PAGE_BYTES, MIN(count - done, BATCH_PAGES));
}

static bool discard_if_ram(void *address, size_t size)
{
    pthread_mutex_lock(&lock);
    uintptr_t offset = (uintptr_t)address - (uintptr_t)ram.address;
    bool is_ram = offset < ram.size_bytes;
    if (is_ram && !getenv(MAPPER_KEEP_VARIABLE))
        discard(address, MIN(size, ram.size_bytes - offset) / MAPPER_PAGE_BYTES);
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

#include "snapshot/memory/pagemap.h"

#include <sys/ioctl.h>

#include "cow-store/base/file.h"
#include "cow-store/store/page.h"

/* Bits of an entry in the file. */
#define ENTRY_PRESENT (UINT64_C(1) << 63)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_FILE (UINT64_C(1) << 61)

/* The scan of Linux 6.7, which older headers lack. */
typedef struct {
    uint64_t start, end, categories;
} ScanRegion;

typedef struct {
    uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
    uint64_t inverted, all_of, any_of, reported;
} ScanRequest;

#define SCAN_IOCTL _IOWR('f', 16, ScanRequest)

enum {
    SCAN_PROTECTS = 1 << 0,
    SCAN_REQUIRES_TRACKING = 1 << 1,

    SCAN_UNPROTECTED = 1 << 1,
    SCAN_FILE = 1 << 2,
    SCAN_PRESENT = 1 << 3,
    SCAN_SWAPPED = 1 << 4,

    /* The kernel gathers 512 regions at a time. */
    BATCH_REGIONS = 512,
    BATCH_ENTRIES = 16384,
};

bool pagemap_read_written(int fd, uint64_t address, uint64_t page_count, GArray *numbers)
{
    g_autofree uint64_t *entries = g_new(uint64_t, BATCH_ENTRIES);
    for (uint64_t first = 0; first < page_count; first += BATCH_ENTRIES) {
        size_t count = MIN(BATCH_ENTRIES, page_count - first);
        if (!file_read_at(fd, entries, count * sizeof *entries,
                          (address / PAGE_BYTES + first) * sizeof *entries))
            return false;
        for (size_t i = 0; i < count; i++) {
            uint64_t number = first + i;
            if ((entries[i] & (ENTRY_PRESENT | ENTRY_SWAPPED)) && !(entries[i] & ENTRY_FILE))
                g_array_append_val(numbers, number);
        }
    }
    return true;
}

/* `categories` are those that a page must have, besides being private. */
static bool scan(int fd, uint64_t address, uint64_t page_count, uint64_t flags, uint64_t categories,
                 GArray *numbers)
{
    ScanRegion regions[BATCH_REGIONS];
    ScanRequest request = {
        .size = sizeof request,
        .flags = flags,
        .start = address,
        .end = address + page_count * PAGE_BYTES,
        .regions = (uintptr_t)regions,
        .region_count = BATCH_REGIONS,
        .inverted = SCAN_FILE,
        .all_of = SCAN_FILE | categories,
        .any_of = SCAN_PRESENT | SCAN_SWAPPED,
    };
    for (; request.start < request.end; request.start = request.walk_end) {
        int count = ioctl(fd, SCAN_IOCTL, &request);
        if (count < 0)
            return false;
        for (int i = 0; i < count; i++)
            for (uint64_t at = regions[i].start; at < regions[i].end; at += PAGE_BYTES)
                g_array_append_vals(numbers, &(uint64_t){(at - address) / PAGE_BYTES}, 1);
    }
    /* Of a process that has ended, a scan finds nothing and succeeds. A read fails. */
    return file_read_at(fd, &(uint64_t){0}, sizeof(uint64_t),
                        address / PAGE_BYTES * sizeof(uint64_t));
}

bool pagemap_list_written(int fd, uint64_t address, uint64_t page_count, GArray *numbers)
{
    guint before = numbers->len;
    if (scan(fd, address, page_count, 0, 0, numbers))
        return true;
    g_array_set_size(numbers, before);
    return pagemap_read_written(fd, address, page_count, numbers);
}

bool pagemap_list_unprotected(int fd, uint64_t address, uint64_t page_count, bool protect,
                              GArray *numbers)
{
    uint64_t flags = SCAN_REQUIRES_TRACKING | (protect ? SCAN_PROTECTS : 0);
    return scan(fd, address, page_count, flags, SCAN_UNPROTECTED, numbers);
}

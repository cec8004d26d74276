#include "snapshot/memory/image.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"

#define SUFFIX ".ram"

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
    RamPages *set = g_atomic_rc_box_new(RamPages);
    *set = (RamPages){count, g_memdup2(numbers, count * sizeof *numbers), pages};
    return set;
}

RamPages *ram_pages_ref(RamPages *set)
{
    return g_atomic_rc_box_acquire(set);
}

static void ram_pages_clear(void *data)
{
    RamPages *set = data;
    if (set->pages)
        munmap(set->pages, set->count * PAGE_BYTES);
    g_free(set->numbers);
}

void ram_pages_unref(RamPages *set)
{
    g_atomic_rc_box_release_full(set, ram_pages_clear);
}

void memory_image_free(MemoryImage *image)
{
    fd_clear(&image->fd);
    g_clear_pointer(&image->patch, ram_pages_unref);
    g_free(image);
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

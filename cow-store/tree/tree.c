#include "cow-store/tree/tree.h"

#include <inttypes.h>
#include <string.h>

#include "cow-store/store/objects.h"
#include "cow-store/tree/editor.h"
#include "cow-store/tree/node.h"
#include "cow-store/tree/walk.h"

Tree tree_empty(uint64_t size_bytes)
{
    return (Tree){.size_bytes = size_bytes};
}

bool tree_equal(const Tree *a, const Tree *b)
{
    return a->size_bytes == b->size_bytes && page_id_equal(&a->root, &b->root);
}

static bool update_check(const Tree *base, const uint64_t *numbers, const uint8_t *pages,
                         size_t count, GError **error)
{
    if (count == 0)
        return true;
    for (size_t i = 1; i < count; i++)
        if (numbers[i] <= numbers[i - 1])
            return fail(error, TINE_ERROR_INVALID, "page %" PRIu64 " is out of order", numbers[i]);

    uint64_t last = numbers[count - 1];
    if (last < page_count_for(base->size_bytes)) {
        size_t used = MIN(base->size_bytes - last * PAGE_BYTES, PAGE_BYTES);
        if (bytes_are_zero(pages + (count - 1) * PAGE_BYTES + used, PAGE_BYTES - used))
            return true;
    }
    return fail(error, TINE_ERROR_INVALID,
                "page %" PRIu64 " goes past the end of %" PRIu64 " bytes", last, base->size_bytes);
}

bool tree_update(Ingest *ingest, const Tree *base, const uint64_t *numbers, const void *pages,
                 size_t count, Tree *out, GError **error)
{
    g_autoptr(TreeEditor) editor = tree_editor_new(ingest, base);
    return update_check(base, numbers, pages, count, error) &&
           tree_editor_put(editor, numbers, pages, count, error) &&
           tree_editor_finish(editor, out, error);
}

bool tree_grow(Ingest *ingest, const Tree *base, uint64_t size_bytes, Tree *out, GError **error)
{
    if (size_bytes < base->size_bytes)
        return fail(error, TINE_ERROR_INVALID, "cannot shrink %" PRIu64 " bytes to %" PRIu64,
                    base->size_bytes, size_bytes);
    ingest_build_on(ingest, base);
    Tree grown = {base->root, size_bytes};
    for (unsigned height = tree_height(base); height < tree_height(&grown); height++) {
        Node parent = {.children = {grown.root}};
        if (!ingest_add(ingest, &parent, sizeof parent, 1, &grown.root, error))
            return false;
    }
    ingest_note_made(ingest, &grown);
    *out = grown;
    return true;
}

bool tree_from_bytes(Ingest *ingest, const void *data, size_t size, Tree *out, GError **error)
{
    size_t whole = size / PAGE_BYTES, rest = size % PAGE_BYTES;
    g_autofree uint64_t *numbers = g_new(uint64_t, whole + 1);
    for (size_t i = 0; i <= whole; i++)
        numbers[i] = i;
    uint8_t last[PAGE_BYTES] = {0};
    if (rest > 0)
        memcpy(last, (const uint8_t *)data + whole * PAGE_BYTES, rest);

    Tree empty = tree_empty(size);
    g_autoptr(TreeEditor) editor = tree_editor_new(ingest, &empty);
    return tree_editor_put(editor, numbers, data, whole, error) &&
           tree_editor_put(editor, &numbers[whole], last, rest > 0, error) &&
           tree_editor_finish(editor, out, error);
}

GBytes *tree_to_bytes(Store *store, const Tree *tree, GError **error)
{
    g_autofree void *data = g_try_malloc(tree->size_bytes);
    if (!data && tree->size_bytes > 0) {
        fail(error, TINE_ERROR_EXHAUSTED, "no memory for %" PRIu64 " bytes", tree->size_bytes);
        return NULL;
    }
    if (!tree_read(store, tree, data, tree->size_bytes, 0, error))
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&data), tree->size_bytes);
}

typedef struct {
    Store *store;
    uint8_t *out;   /* where the byte at `start` goes */
    uint64_t start; /* of what is still to be filled, in bytes */
    uint64_t end;
} Range;

/* Gives the place of the next `size` bytes. */
static uint8_t *range_take(Range *range, size_t size)
{
    range->start += size;
    range->out += size;
    return range->out - size;
}

static bool range_fill(uint64_t number, const PageId *id, void *data, GError **error)
{
    Range *range = data;
    size_t gap = MAX(number * PAGE_BYTES, range->start) - range->start;
    memset(range_take(range, gap), 0, gap);

    size_t skipped = range->start % PAGE_BYTES;
    size_t size = MIN(PAGE_BYTES - skipped, range->end - range->start);
    if (size == PAGE_BYTES)
        return store_read_object(range->store, id, range_take(range, size), size, error);
    uint8_t page[PAGE_BYTES];
    if (!store_read_object(range->store, id, page, sizeof page, error))
        return false;
    memcpy(range_take(range, size), page + skipped, size);
    return true;
}

bool tree_read(Store *store, const Tree *tree, void *out, size_t size, uint64_t offset,
               GError **error)
{
    if (offset > tree->size_bytes || size > tree->size_bytes - offset)
        return fail(error, TINE_ERROR_INVALID,
                    "cannot read %zu bytes at %" PRIu64 ": there are only %" PRIu64, size, offset,
                    tree->size_bytes);
    if (size == 0)
        return true;
    Range range = {store, out, offset, offset + size};
    if (!tree_walk(store, tree, offset / PAGE_BYTES, page_count_for(range.end), range_fill, &range,
                   error))
        return false;
    memset(range.out, 0, range.end - range.start);
    return true;
}

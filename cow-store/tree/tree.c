/* Reading and comparing trees; editor.c makes them. One traversal serves both: it goes down two
 * trees side by side, and skips whatever has the same id in both. Visiting the pages of a single
 * tree is comparing it with the empty tree. */
#include "cow-store/tree/tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/uio.h>

#include "cow-store/store/objects.h"
#include "cow-store/tree/node.h"

Tree tree_empty(uint64_t size_bytes)
{
    return (Tree){.size_bytes = size_bytes};
}

bool tree_equal(const Tree *a, const Tree *b)
{
    return a->size_bytes == b->size_bytes && page_id_equal(&a->root, &b->root);
}

typedef struct {
    Store *store;
    uint64_t first;
    uint64_t end;
    PageVisitor visit;
    void *data;
} Walk;

/* `from` and `to` stand for the pages from `start` on. */
static bool descend(const Walk *walk, const PageId *from, const PageId *to, unsigned height,
                    uint64_t start, GError **error)
{
    if (start >= walk->end || start + span_at(height) <= walk->first || page_id_equal(from, to))
        return true;
    if (height == 0)
        return walk->visit(start, to, walk->data, error);

    Node before, after;
    if (!store_read_object(walk->store, from, &before, sizeof before, error) ||
        !store_read_object(walk->store, to, &after, sizeof after, error))
        return false;
    for (size_t i = 0; i < FANOUT; i++)
        if (!descend(walk, &before.children[i], &after.children[i], height - 1,
                     start + i * span_at(height - 1), error))
            return false;
    return true;
}

bool tree_visit_pages(Store *store, const Tree *tree, uint64_t first, uint64_t end,
                      PageVisitor visit, void *data, GError **error)
{
    Walk walk = {store, first, end, visit, data};
    return descend(&walk, &(PageId){0}, &tree->root, tree_height(tree), 0, error);
}

/* Comparing */

typedef struct {
    TreeDiff *diff;
    size_t capacity;
    size_t limit;
} Comparison;

static bool note_difference(uint64_t number, const PageId *id, void *data, GError **error)
{
    Comparison *comparison = data;
    TreeDiff *diff = comparison->diff;
    diff->over_limit = diff->count == comparison->limit;
    if (diff->over_limit)
        return false;
    if (diff->count == comparison->capacity) {
        comparison->capacity = 2 * comparison->capacity + FANOUT;
        diff->numbers = g_renew(uint64_t, diff->numbers, comparison->capacity);
        diff->ids = g_renew(PageId, diff->ids, comparison->capacity);
    }
    diff->numbers[diff->count] = number;
    diff->ids[diff->count++] = *id;
    return true;
}

TreeDiff *tree_diff(Store *store, const Tree *from, const Tree *to, size_t limit, GError **error)
{
    if (from->size_bytes != to->size_bytes) {
        fail(error, TINE_ERROR_INVALID, "cannot compare %" PRIu64 " bytes with %" PRIu64,
             from->size_bytes, to->size_bytes);
        return NULL;
    }
    g_autoptr(TreeDiff) diff = g_new0(TreeDiff, 1);
    Comparison comparison = {.diff = diff, .limit = limit};
    Walk walk = {store, 0, page_count_for(to->size_bytes), note_difference, &comparison};
    if (!descend(&walk, &from->root, &to->root, tree_height(to), 0, error) && !diff->over_limit)
        return NULL;
    return g_steal_pointer(&diff);
}

void tree_diff_free(TreeDiff *diff)
{
    g_free(diff->numbers);
    g_free(diff->ids);
    g_free(diff);
}

typedef struct {
    uint64_t count;
    Task *task;
} DiffCount;

static bool count_difference(uint64_t number, const PageId *id, void *data, GError **error)
{
    DiffCount *counter = data;
    counter->count++;
    return task_check(counter->task, error);
}

bool tree_count_differences(Store *store, const Tree *from, const Tree *to, uint64_t *count,
                            Task *task, GError **error)
{
    g_assert(from->size_bytes == to->size_bytes);
    DiffCount counter = {.task = task};
    Walk walk = {store, 0, page_count_for(to->size_bytes), count_difference, &counter};
    bool counted = descend(&walk, &from->root, &to->root, tree_height(to), 0, error);
    *count = counter.count;
    return counted;
}

/* Reading into memory */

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
    if (!tree_visit_pages(store, tree, offset / PAGE_BYTES, page_count_for(range.end), range_fill,
                          &range, error))
        return false;
    memset(range.out, 0, range.end - range.start);
    return true;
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

/* Reading into a pipe. The pipe takes references to the very pages of the cache. That is sound
 * because the cache never writes to a page twice, but unmaps it, and then it lives on for as long
 * as those references. */

enum {
    BATCH_PAGES = 256
};

static _Alignas(PAGE_BYTES) const uint8_t zeros[PAGE_BYTES];

typedef struct {
    Store *store;
    int pipe_fd;
    uint64_t next; /* the number of the page to add */
    size_t page_count;
    const void *pages[BATCH_PAGES]; /* borrowed, unless they are `zeros` */
} Batch;

static void batch_empty(Batch *batch)
{
    for (size_t i = 0; i < batch->page_count; i++)
        if (batch->pages[i] != zeros)
            store_return_object(batch->pages[i]);
    batch->page_count = 0;
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Batch, batch_empty)

static bool batch_send(Batch *batch, GError **error)
{
    struct iovec runs[BATCH_PAGES];
    size_t count = 0;
    for (size_t i = 0; i < batch->page_count; i++) {
        if (i == 0 || batch->pages[i] != (const uint8_t *)batch->pages[i - 1] + PAGE_BYTES)
            runs[count++] = (struct iovec){(void *)batch->pages[i], 0};
        runs[count - 1].iov_len += PAGE_BYTES;
    }
    ssize_t sent = vmsplice(batch->pipe_fd, runs, count, SPLICE_F_NONBLOCK);
    if (sent < 0)
        return fail_errno(error, "cannot put pages into a pipe");
    if ((size_t)sent < batch->page_count * PAGE_BYTES)
        return fail(error, TINE_ERROR_EXHAUSTED, "cannot put pages into a pipe: it is full");
    batch_empty(batch);
    return true;
}

static bool batch_add(Batch *batch, const void *page, GError **error)
{
    batch->pages[batch->page_count++] = page;
    batch->next++;
    return batch->page_count < BATCH_PAGES || batch_send(batch, error);
}

static bool batch_add_zeros(Batch *batch, uint64_t end, GError **error)
{
    while (batch->next < end)
        if (!batch_add(batch, zeros, error))
            return false;
    return true;
}

static bool page_add(uint64_t number, const PageId *id, void *data, GError **error)
{
    Batch *batch = data;
    if (!batch_add_zeros(batch, number, error))
        return false;
    const void *page = store_borrow_object(batch->store, id, PAGE_BYTES, error);
    return page && batch_add(batch, page, error);
}

bool tree_splice(Store *store, const Tree *tree, uint64_t first, uint64_t end, int pipe_fd,
                 GError **error)
{
    g_auto(Batch) batch = {.store = store, .pipe_fd = pipe_fd, .next = first};
    return tree_visit_pages(store, tree, first, end, page_add, &batch, error) &&
           batch_add_zeros(&batch, end, error) &&
           (batch.page_count == 0 || batch_send(&batch, error));
}

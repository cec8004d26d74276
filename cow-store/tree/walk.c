/* One descent serves both walking and comparing: it goes down two trees side by side and skips
 * whatever has the same id in both. A walk is a comparison with the empty tree. */
#include "cow-store/tree/walk.h"

#include <inttypes.h>

#include "cow-store/store/objects.h"
#include "cow-store/tree/node.h"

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

bool tree_walk(Store *store, const Tree *tree, uint64_t first, uint64_t end, PageVisitor visit,
               void *data, GError **error)
{
    Walk walk = {store, first, end, visit, data};
    return descend(&walk, &(PageId){0}, &tree->root, tree_height(tree), 0, error);
}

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
} Tally;

static bool count_difference(uint64_t number, const PageId *id, void *data, GError **error)
{
    Tally *tally = data;
    tally->count++;
    return task_check(tally->task, error);
}

bool tree_count_differences(Store *store, const Tree *from, const Tree *to, uint64_t *count,
                            Task *task, GError **error)
{
    g_assert(from->size_bytes == to->size_bytes);
    Tally tally = {.task = task};
    Walk walk = {store, 0, page_count_for(to->size_bytes), count_difference, &tally};
    bool counted = descend(&walk, &from->root, &to->root, tree_height(to), 0, error);
    *count = tally.count;
    return counted;
}

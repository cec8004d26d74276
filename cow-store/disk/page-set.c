/* A balanced tree of runs that neither overlap nor touch. */
#include "cow-store/disk/page-set.h"

struct PageSet {
    GTree *runs; /* the keys are PageRuns, ordered by their ends */
};

static int run_compare(const void *left, const void *right, void *data)
{
    const PageRun *a = left, *b = right;
    return (a->end > b->end) - (a->end < b->end);
}

PageSet *page_set_new(void)
{
    PageSet *set = g_new(PageSet, 1);
    set->runs = g_tree_new_full(run_compare, NULL, g_free, NULL);
    return set;
}

void page_set_free(PageSet *set)
{
    g_tree_unref(set->runs);
    g_free(set);
}

/* The first run that ends at `end` or later. */
static const PageRun *run_reaching(const PageSet *set, uint64_t end)
{
    GTreeNode *node = g_tree_lower_bound(set->runs, &(PageRun){.end = end});
    return node ? g_tree_node_key(node) : NULL;
}

void page_set_add(PageSet *set, PageRun run)
{
    for (const PageRun *other; (other = run_reaching(set, run.first)) && other->first <= run.end;) {
        run = (PageRun){MIN(run.first, other->first), MAX(run.end, other->end)};
        g_tree_remove(set->runs, other);
    }
    g_tree_insert(set->runs, g_memdup2(&run, sizeof run), NULL);
}

bool page_set_next_run(const PageSet *set, PageRun *range, PageRun *run)
{
    const PageRun *next = range->first < range->end ? run_reaching(set, range->first + 1) : NULL;
    if (!next || next->first >= range->end)
        return false;
    *run = (PageRun){MAX(next->first, range->first), MIN(next->end, range->end)};
    range->first = run->end;
    return true;
}

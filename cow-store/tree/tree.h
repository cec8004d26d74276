/* A run of bytes, as a copy-on-write hash tree over its pages. The same content always gives the
 * same root, and zeros cost nothing. Calls block; any thread may call.
 *
 * A function that takes an Ingest makes a tree. Others that take the same Ingest can build on that
 * tree at once; those that take a Store can read it after records_commit(). `out` may be `base`. */
#pragma once

#include "cow-store/base/task.h"
#include "cow-store/store/ingest.h"
#include "cow-store/store/pin.h"

/* All zeros. */
Tree tree_empty(uint64_t size_bytes);
bool tree_equal(const Tree *a, const Tree *b);

/* `base` with `count` pages replaced. `numbers` ascend strictly, and `pages` holds their content,
 * one after the other. */
bool tree_update(Ingest *ingest, const Tree *base, const uint64_t *numbers, const void *pages,
                 size_t count, Tree *out, GError **error);

/* `base`, followed by zeros up to `size_bytes`. */
bool tree_grow(Ingest *ingest, const Tree *base, uint64_t size_bytes, Tree *out, GError **error);

bool tree_from_bytes(Ingest *ingest, const void *data, size_t size, Tree *out, GError **error);
GBytes *tree_to_bytes(Store *store, const Tree *tree, GError **error);

/* Any range inside the tree, on the calling thread alone. */
bool tree_read(Store *store, const Tree *tree, void *out, size_t size, uint64_t offset,
               GError **error);

/* Adds the pages from `first` up to `end` to a pipe, without copying them. Fails, rather than wait,
 * if the pipe is full. After a failure it may hold some of them. */
bool tree_splice(Store *store, const Tree *tree, uint64_t first, uint64_t end, int pipe_fd,
                 GError **error);

/* Returning false ends the walk, which then returns false too. */
typedef bool (*PageVisitor)(uint64_t number, const PageId *id, void *data, GError **error);

/* Visits the pages from `first` up to `end` that are not zero, in order. It reads only nodes. */
bool tree_visit_pages(Store *store, const Tree *tree, uint64_t first, uint64_t end,
                      PageVisitor visit, void *data, GError **error);

/* The content of a regular file. Holes are skipped. Progress is reported as `step`, in bytes. */
bool tree_import(Ingest *ingest, int fd, Task *task, const char *step, Tree *out, GError **error);

/* Replaces the content of a regular file, leaving holes for pages of zeros. Does not sync it. */
bool tree_export(Store *store, const Tree *tree, int fd, Task *task, const char *step,
                 GError **error);

typedef struct {
    bool over_limit; /* more pages differ than the limit; the lists then stop at it */
    size_t count;
    uint64_t *numbers; /* ascending */
    PageId *ids;       /* of those pages in `to`, ready for store_read_pages() */
} TreeDiff;

/* The pages that differ between two trees of one size, at a cost that follows their number. Gives
 * up past `limit` pages, which may be SIZE_MAX. */
TreeDiff *tree_diff(Store *store, const Tree *from, const Tree *to, size_t limit, GError **error);
void tree_diff_free(TreeDiff *diff);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TreeDiff, tree_diff_free)

/* How many there are, however many: it keeps nothing. The trees must be of one size. */
bool tree_count_differences(Store *store, const Tree *from, const Tree *to, uint64_t *count,
                            Task *task, GError **error);

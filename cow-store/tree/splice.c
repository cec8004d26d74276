/* The pipe takes references to the very pages of the cache. That is sound because the cache never
 * writes to a page twice, but unmaps it, and then it lives on for as long as those references. */
#include "cow-store/tree/splice.h"

#include <fcntl.h>
#include <sys/uio.h>

#include "cow-store/store/objects.h"
#include "cow-store/tree/walk.h"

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
    return tree_walk(store, tree, first, end, page_add, &batch, error) &&
           batch_add_zeros(&batch, end, error) &&
           (batch.page_count == 0 || batch_send(&batch, error));
}

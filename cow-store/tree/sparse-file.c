/* Trees from and to sparse files. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/store/objects.h"
#include "cow-store/tree/editor.h"
#include "cow-store/tree/tree.h"

enum {
    PAGES_PER_REPORT = 2048,
    /* Pages are fetched in the order of the store, this many at a time: 4 GiB, in 64 MiB. */
    EXPORT_WINDOW_PAGES = 1024 * 1024,
};

/* Finds the next pages, from `*first` on, that are not a hole. At the end there are none. */
static bool extent_find(int fd, uint64_t size_bytes, uint64_t *first, uint64_t *end, GError **error)
{
    off_t data = lseek(fd, (off_t)(*first * PAGE_BYTES), SEEK_DATA);
    if (data < 0 && errno == ENXIO) {
        *end = *first;
        return true;
    }
    off_t hole = data < 0 ? data : lseek(fd, data, SEEK_HOLE);
    if (hole < 0)
        return fail_errno(error, "cannot find the data in a file");
    *first = (uint64_t)data / PAGE_BYTES;
    *end = page_count_for(MIN((uint64_t)hole, size_bytes));
    return true;
}

bool tree_import(Ingest *ingest, int fd, Task *task, const char *step, Tree *out, GError **error)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read a file into the store");
    if (!S_ISREG(status.st_mode))
        return fail(error, TINE_ERROR_INVALID, "only a regular file can be read into the store");

    Tree empty = tree_empty(status.st_size);
    g_autoptr(TreeEditor) editor = tree_editor_new(ingest, &empty);
    for (uint64_t next = 0, end = 0;;) {
        if (next == end && !extent_find(fd, empty.size_bytes, &next, &end, error))
            return false;
        if (next >= end)
            break;
        task_report(task, step, next * PAGE_BYTES, empty.size_bytes);
        uint64_t stop = MIN(end, next + PAGES_PER_REPORT);
        if (!task_check(task, error) || !tree_editor_copy(editor, fd, next, stop, error))
            return false;
        next = stop;
    }
    if (!tree_editor_finish(editor, out, error))
        return false;
    task_report(task, step, empty.size_bytes, empty.size_bytes);
    return true;
}

typedef struct {
    Store *store;
    int fd;
    uint64_t size_bytes;
    GArray *window;        /* of PageRequest */
    atomic_size_t written; /* pages of the window */

    Task *task;
    const char *step;
    pthread_t reporter; /* only the caller's thread reports */
    size_t reported;
} Output;

/* A window is written in no order, so this takes the part that is done to be its beginning. */
static void output_report(Output *output, size_t written)
{
    if (!pthread_equal(pthread_self(), output->reporter) ||
        written < output->reported + PAGES_PER_REPORT)
        return;
    output->reported = written;
    uint64_t position = g_array_index(output->window, PageRequest, written - 1).position;
    task_report(output->task, output->step, position * PAGE_BYTES, output->size_bytes);
}

static bool output_write(uint64_t position, const void *pages, size_t count, void *data,
                         GError **error)
{
    Output *output = data;
    uint64_t offset = position * PAGE_BYTES;
    size_t size = MIN(count * PAGE_BYTES, output->size_bytes - offset);
    if (!file_write_at(output->fd, pages, size, offset))
        return fail_errno(error, "cannot write a file from the store");
    output_report(output, atomic_fetch_add(&output->written, count) + count);
    return task_check(output->task, error);
}

static bool output_drain(Output *output, GError **error)
{
    output->written = output->reported = 0;
    if (!store_stream_pages(output->store, (const PageRequest *)output->window->data,
                            output->window->len, output_write, output, error))
        return false;
    g_array_set_size(output->window, 0);
    return true;
}

static bool output_add(uint64_t number, const PageId *id, void *data, GError **error)
{
    Output *output = data;
    PageRequest request = {*id, number};
    g_array_append_val(output->window, request);
    return output->window->len < EXPORT_WINDOW_PAGES || output_drain(output, error);
}

bool tree_export(Store *store, const Tree *tree, int fd, Task *task, const char *step,
                 GError **error)
{
    /* On ext4, truncating to nothing makes close() write the whole file out, so spare a new one. */
    struct stat status;
    if (fstat(fd, &status) < 0 || (status.st_size > 0 && ftruncate(fd, 0) < 0) ||
        ftruncate(fd, (off_t)tree->size_bytes) < 0)
        return fail_errno(error, "cannot size a file for the store's pages");

    g_autoptr(GArray) window = g_array_new(false, false, sizeof(PageRequest));
    Output output = {
        .store = store,
        .fd = fd,
        .size_bytes = tree->size_bytes,
        .window = window,
        .task = task,
        .step = step,
        .reporter = pthread_self(),
    };
    if (!tree_visit_pages(store, tree, 0, page_count_for(tree->size_bytes), output_add, &output,
                          error) ||
        !output_drain(&output, error))
        return false;
    task_report(task, step, tree->size_bytes, tree->size_bytes);
    return true;
}

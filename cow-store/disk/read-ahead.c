/* Reads that follow each other make a sequence. The window ahead of it grows with its length, so a
 * small file wastes little, and random reads start nothing. Threads take the window a piece at a
 * time, and end when it is used up. Failures are left for the reader to meet. */
#include "cow-store/disk/read-ahead.h"

#include "cow-store/base/scope.h"
#include "cow-store/store/objects.h"
#include "cow-store/tree/tree.h"

enum {
    MAX_THREADS = 4,
    MAX_GAP_PAGES = 64,
    MIN_SEQUENCE_PAGES = 64,
    MAX_WINDOW_PAGES = 4096,
    PIECE_PAGES = 128,
    READY_PAGES = 4,
};

struct ReadAhead {
    Store *store;
    unsigned max_threads;

    pthread_mutex_t mutex; /* over the rest */
    pthread_cond_t ended;
    unsigned threads;
    Tree tree;
    PageRun sequence;
    PageRun window; /* what no thread has taken yet */
};

ReadAhead *read_ahead_new(Store *store)
{
    ReadAhead *ahead = g_new(ReadAhead, 1);
    *ahead = (ReadAhead){
        .store = store,
        .max_threads = MIN(g_get_num_processors(), MAX_THREADS),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .ended = PTHREAD_COND_INITIALIZER,
    };
    return ahead;
}

void read_ahead_free(ReadAhead *ahead)
{
    pthread_mutex_lock(&ahead->mutex);
    ahead->window = (PageRun){0};
    while (ahead->threads > 0)
        pthread_cond_wait(&ahead->ended, &ahead->mutex);
    pthread_mutex_unlock(&ahead->mutex);
    g_free(ahead);
}

/* After false, the thread must not touch `ahead`. */
static bool piece_take(ReadAhead *ahead, Tree *tree, PageRun *piece)
{
    LOCK_SCOPE(&ahead->mutex);
    PageRun *window = &ahead->window;
    if (window->first >= window->end) {
        ahead->threads--;
        pthread_cond_signal(&ahead->ended);
        return false;
    }
    *tree = ahead->tree;
    *piece = (PageRun){window->first, MIN(window->first + PIECE_PAGES, window->end)};
    window->first = piece->end;
    return true;
}

typedef struct {
    Store *store;
    unsigned ready_count; /* of the pages so far, until one is not */
} Piece;

/* A piece that begins with pages that are ready has most likely been read whole, and is skipped. */
static bool page_fetch(uint64_t number, const PageId *id, void *data, GError **error)
{
    Piece *piece = data;
    if (piece->ready_count < READY_PAGES && store_object_is_ready(piece->store, id))
        return ++piece->ready_count < READY_PAGES;
    piece->ready_count = READY_PAGES;
    const void *page = store_borrow_object(piece->store, id, PAGE_BYTES, error);
    if (page)
        store_return_object(page);
    return page != NULL;
}

static void *window_fetch(void *data)
{
    ReadAhead *ahead = data;
    Tree tree;
    for (PageRun run; piece_take(ahead, &tree, &run);)
        tree_visit_pages(ahead->store, &tree, run.first, run.end, page_fetch,
                         &(Piece){ahead->store, 0}, NULL);
    return NULL;
}

void read_ahead_note(ReadAhead *ahead, const Tree *tree, PageRun read)
{
    LOCK_SCOPE(&ahead->mutex);
    PageRun *sequence = &ahead->sequence, *window = &ahead->window;
    if (read.end < sequence->end || read.first > sequence->end + MAX_GAP_PAGES) {
        *sequence = read;
        *window = (PageRun){0};
        return;
    }
    sequence->end = read.end;
    window->first = MAX(window->first, read.end);

    /* The window moves by halves, which keeps the starts of threads few. */
    uint64_t length = MIN(sequence->end - sequence->first, MAX_WINDOW_PAGES);
    if (length < MIN_SEQUENCE_PAGES || window->end > read.end + length / 2)
        return;
    ahead->tree = *tree;
    window->end = MIN(read.end + length, page_count_for(tree->size_bytes));
    for (pthread_t thread; window->first + (uint64_t)ahead->threads * PIECE_PAGES < window->end &&
                           ahead->threads < ahead->max_threads &&
                           pthread_create(&thread, NULL, window_fetch, ahead) == 0;
         ahead->threads++)
        pthread_detach(thread);
}

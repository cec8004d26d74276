/* Verified reads. An id is resolved and its frame fetched in one short transaction, so it does not
 * matter to a reader that an object moves to another frame. */
#include <string.h>

#include "cow-store/store/index.h"
#include "cow-store/store/objects.h"
#include "cow-store/store/parallel.h"
#include "cow-store/store/store-private.h"

enum {
    LOOKUPS_PER_STRIDE = 512,
    PAGES_PER_STRIDE = 256,
    /* A longer stream would push everything else out of the cache, and itself as well. */
    MAX_CACHED_STREAM_PAGES = 8192,
};

static bool fail_damaged(GError **error, const PageId *id, const char *problem)
{
    g_autofree char *text = page_id_to_text(id);
    return fail(error, TINE_ERROR_DAMAGED, "the store is damaged: page %.16s %s", text, problem);
}

/* The next ingest mends the frame, and so stores the object again if it meets it. */
static bool fail_in_frame(Store *store, uint64_t frame_number, const PageId *id, GError **error)
{
    ledger_suspect(store->ledger, frame_number);
    return fail_damaged(error, id, "does not match its name");
}

static bool object_find(Transaction *transaction, const PageId *id, Location *location,
                        GError **error)
{
    return index_find_near(transaction, id, location, error) &&
           (location->frame_number != 0 || fail_damaged(error, id, "is missing"));
}

const void *store_borrow_object(Store *store, const PageId *id, size_t size, GError **error)
{
    const void *object = frame_cache_borrow(store->cache, id, size);
    if (object)
        return object;
    g_autoptr(Transaction) transaction = transaction_begin_read(store->database, error);
    Location location = {0};
    if (!transaction || !object_find(transaction, id, &location, error))
        return NULL;
    if (frame_is_readable(&location.frame))
        object = frame_cache_load(store->cache, &location.frame, location.slot, size);
    if (!object)
        fail_in_frame(store, location.frame_number, id, error);
    return object;
}

void store_return_object(const void *object)
{
    frame_cache_return(object);
}

bool store_object_is_ready(Store *store, const PageId *id)
{
    return frame_cache_has_verified(store->cache, id);
}

/* `object` may be NULL, which fails. */
static bool copy_and_return(void *out, const void *object, size_t size)
{
    if (!object)
        return false;
    memcpy(out, object, size);
    store_return_object(object);
    return true;
}

bool store_read_object(Store *store, const PageId *id, void *out, size_t size, GError **error)
{
    if (!page_id_is_zero(id))
        return copy_and_return(out, store_borrow_object(store, id, size, error), size);
    memset(out, 0, size);
    return true;
}

typedef struct {
    const PageRequest *request;
    uint64_t frame_number;
    size_t slot;
} Fetch;

typedef struct {
    Store *store;
    Fetch *fetches; /* once located, in the order of the store */
    size_t count;
    PageSink sink;
    void *data;
} Stream;

static bool stream_locate(size_t first, size_t end, void *data, GError **error)
{
    Stream *stream = data;
    g_autoptr(Transaction) transaction = transaction_begin_read(stream->store->database, error);
    if (!transaction)
        return false;
    Location location = {0};
    for (Fetch *fetch = stream->fetches + first; fetch < stream->fetches + end; fetch++) {
        if (!object_find(transaction, &fetch->request->id, &location, error))
            return false;
        fetch->frame_number = location.frame_number;
        fetch->slot = location.slot;
    }
    return true;
}

static int fetch_compare(const void *left, const void *right)
{
    const Fetch *a = left, *b = right;
    if (a->frame_number != b->frame_number)
        return a->frame_number < b->frame_number ? -1 : 1;
    return (int)a->slot - (int)b->slot;
}

/* Moves the edge of a stride forward to that of a frame, so that no two strides share one. */
static size_t stream_align(const Stream *stream, size_t edge)
{
    while (edge > 0 && edge < stream->count &&
           stream->fetches[edge].frame_number == stream->fetches[edge - 1].frame_number)
        edge++;
    return edge;
}

/* How many of the fetches are neighbours both in their frame and in their positions. */
static size_t run_length(const Fetch *fetches, size_t count)
{
    size_t length = 1;
    while (length < count && fetches[length].frame_number == fetches->frame_number &&
           fetches[length].slot == fetches->slot + length &&
           fetches[length].request->position == fetches->request->position + length)
        length++;
    return length;
}

/* The frame that a thread is streaming from. */
typedef struct {
    uint64_t number;
    uint8_t (*pages)[PAGE_BYTES];
} OpenFrame;

/* Makes `frame` the one that holds `id`, and gives the slot. */
static bool frame_open(Store *store, const PageId *id, OpenFrame *frame, size_t *slot,
                       GError **error)
{
    g_autoptr(Transaction) transaction = transaction_begin_read(store->database, error);
    Location location = {0};
    if (!transaction || !object_find(transaction, id, &location, error))
        return false;
    *slot = location.slot;
    frame->number = location.frame_number;
    return (location.frame.object_bytes == PAGE_BYTES && frame_is_readable(&location.frame) &&
            frame_decompress(&location.frame, frame->pages)) ||
           fail_in_frame(store, frame->number, id, error);
}

static bool stream_deliver(size_t first, size_t end, void *data, GError **error)
{
    const Stream *stream = data;
    auto_pages void *room = pages_new(frame_capacity(PAGE_BYTES));
    OpenFrame *frame = &(OpenFrame){.pages = room};
    end = stream_align(stream, end);
    for (size_t next = stream_align(stream, first), length; next < end; next += length) {
        const Fetch *run = &stream->fetches[next];
        size_t slot = run->slot;
        if (frame->number != run->frame_number &&
            !frame_open(stream->store, &run->request->id, frame, &slot, error))
            return false;
        length = frame->number == run->frame_number ? run_length(run, end - next) : 1;
        for (size_t i = 0; i < length; i++)
            if (!page_id_matches(&run[i].request->id, frame->pages[slot + i], PAGE_BYTES))
                return fail_in_frame(stream->store, frame->number, &run[i].request->id, error);
        if (!stream->sink(run->request->position, frame->pages[slot], length, stream->data, error))
            return false;
    }
    return true;
}

static bool stream_deliver_cached(size_t first, size_t end, void *data, GError **error)
{
    const Stream *stream = data;
    for (size_t i = first; i < end; i++) {
        const PageRequest *request = stream->fetches[i].request;
        const void *page = store_borrow_object(stream->store, &request->id, PAGE_BYTES, error);
        if (!page)
            return false;
        bool delivered = stream->sink(request->position, page, 1, stream->data, error);
        store_return_object(page);
        if (!delivered)
            return false;
    }
    return true;
}

bool store_stream_pages(Store *store, const PageRequest *requests, size_t count, PageSink sink,
                        void *data, GError **error)
{
    if (count == 0)
        return true;
    g_autofree Fetch *fetches = g_new(Fetch, count);
    for (size_t i = 0; i < count; i++)
        fetches[i].request = &requests[i];
    Stream stream = {store, fetches, count, sink, data};
    if (!parallel_for(count, LOOKUPS_PER_STRIDE, stream_locate, &stream, error))
        return false;
    qsort(fetches, count, sizeof *fetches, fetch_compare);
    ParallelFunc deliver =
        count <= MAX_CACHED_STREAM_PAGES ? stream_deliver_cached : stream_deliver;
    return parallel_for(count, PAGES_PER_STRIDE, deliver, &stream, error);
}

static bool copy_pages(uint64_t position, const void *pages, size_t count, void *out,
                       GError **error)
{
    memcpy((uint8_t *)out + position * PAGE_BYTES, pages, count * PAGE_BYTES);
    return true;
}

bool store_read_pages(Store *store, const PageId *ids, size_t count, void *out, GError **error)
{
    g_autofree PageRequest *requests = g_new(PageRequest, count);
    size_t stored = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t *page = (uint8_t *)out + i * PAGE_BYTES;
        if (page_id_is_zero(&ids[i]))
            memset(page, 0, PAGE_BYTES);
        else if (!copy_and_return(page, frame_cache_borrow(store->cache, &ids[i], PAGE_BYTES),
                                  PAGE_BYTES))
            requests[stored++] = (PageRequest){ids[i], i};
    }
    return store_stream_pages(store, requests, stored, copy_pages, out, error);
}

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

/* The frame that a thread is reading from. */
typedef struct {
    uint64_t number;
    GBytes *content;
} OpenFrame;

static void open_frame_clear(OpenFrame *frame)
{
    g_clear_pointer(&frame->content, g_bytes_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OpenFrame, open_frame_clear)

static bool fail_damaged(GError **error, const PageId *id, const char *problem)
{
    g_autofree char *text = page_id_to_text(id);
    return fail(error, TINE_ERROR_DAMAGED, "the store is damaged: page %.16s %s", text, problem);
}

static bool object_find(Transaction *transaction, const PageId *id, Location *location,
                        GError **error)
{
    return index_find(transaction, id, location, error) &&
           (location->frame_number != 0 || fail_damaged(error, id, "is missing"));
}

/* Makes `frame` the one that holds `id`, and gives the slot. */
static bool frame_open(Store *store, const PageId *id, bool keep, OpenFrame *frame, size_t *slot,
                       GError **error)
{
    g_autoptr(Transaction) transaction = transaction_begin_read(store->database, error);
    Location location;
    if (!transaction || !object_find(transaction, id, &location, error))
        return false;
    *slot = location.slot;
    open_frame_clear(frame);
    frame->number = location.frame_number;
    frame->content = frame_cache_get(store->cache, frame->number);
    if (frame->content)
        return true;
    frame->content = frame_decompress(&location.frame);
    if (!frame->content)
        return fail_damaged(error, id, "is in a frame that does not decompress");
    if (keep)
        frame_cache_put(store->cache, frame->number, frame->content);
    return true;
}

static const uint8_t *frame_verify(const OpenFrame *frame, size_t slot, const PageId *id,
                                   size_t size, GError **error)
{
    const uint8_t *object = g_bytes_get_region(frame->content, size, slot * size, 1);
    if (object) {
        PageId actual = page_id_of(object, size);
        if (page_id_equal(&actual, id))
            return object;
    }
    fail_damaged(error, id, "does not match its name");
    return NULL;
}

bool store_read_object(Store *store, const PageId *id, void *out, size_t size, GError **error)
{
    if (page_id_is_zero(id)) {
        memset(out, 0, size);
        return true;
    }
    g_auto(OpenFrame) frame = {0};
    size_t slot;
    if (!frame_open(store, id, true, &frame, &slot, error))
        return false;
    const uint8_t *object = frame_verify(&frame, slot, id, size, error);
    if (object)
        memcpy(out, object, size);
    return object != NULL;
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
    for (Fetch *fetch = stream->fetches + first; fetch < stream->fetches + end; fetch++) {
        Location location;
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

static bool stream_deliver(size_t first, size_t end, void *data, GError **error)
{
    const Stream *stream = data;
    bool keep = stream->count <= MAX_CACHED_STREAM_PAGES;
    g_auto(OpenFrame) frame = {0};
    end = stream_align(stream, end);
    for (size_t next = stream_align(stream, first), length; next < end; next += length) {
        const Fetch *run = &stream->fetches[next];
        size_t slot = run->slot;
        if (frame.number != run->frame_number &&
            !frame_open(stream->store, &run->request->id, keep, &frame, &slot, error))
            return false;
        length = frame.number == run->frame_number ? run_length(run, end - next) : 1;
        for (size_t i = 0; i < length; i++)
            if (!frame_verify(&frame, slot + i, &run[i].request->id, PAGE_BYTES, error))
                return false;
        const void *pages =
            g_bytes_get_region(frame.content, PAGE_BYTES, slot * PAGE_BYTES, length);
        if (!stream->sink(run->request->position, pages, length, stream->data, error))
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
    return parallel_for(count, PAGES_PER_STRIDE, stream_deliver, &stream, error);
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
        if (page_id_is_zero(&ids[i]))
            memset((uint8_t *)out + i * PAGE_BYTES, 0, PAGE_BYTES);
        else
            requests[stored++] = (PageRequest){ids[i], i};
    }
    return store_stream_pages(store, requests, stored, copy_pages, out, error);
}

/* A store is a folder with an LMDB database, which holds objects in compressed frames (frame.h) and
 * an index from ids to frames (index.h). This file opens a store and reads from it; ingest.c
 * writes.
 *
 * Every read is verified against its id. An id is resolved and its frame fetched in one short
 * transaction, so a collection that moves objects to other frames disturbs no reader. */
#include "cow-store/store/store.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "cow-store/base/file.h"
#include "cow-store/base/quantity.h"
#include "cow-store/base/scope.h"
#include "cow-store/base/text.h"
#include "cow-store/store/database.h"
#include "cow-store/store/frame-cache.h"
#include "cow-store/store/index.h"
#include "cow-store/store/objects.h"
#include "cow-store/store/parallel.h"

/* The version lies in a file of its own, because merely opening LMDB writes to the folder. */
#define FORMAT "tine store 1\n"

enum {
    CACHE_IDLE_MS = 15 * 1000,
    MIN_CACHE_BYTES = 64 << 20,
    MAX_CACHE_BYTES = 1 << 30,
    RAM_PER_CACHE = 16,

    LOOKUPS_PER_STRIDE = 512,
    PAGES_PER_STRIDE = 256,
    /* A longer stream would push everything else out of the cache, and itself as well. */
    MAX_CACHED_STREAM_PAGES = 8192,
};

struct Store {
    char *directory;
    int lock_fd; /* the folder, locked; -1 in a reader */
    Database *database;
    FrameCache *cache;
    UseTracker *tracker;
    _Atomic uint64_t quota_bytes;
};

static bool format_check(const char *directory, GError **error)
{
    g_autofree char *path = g_build_filename(directory, "format", NULL);
    char text[64] = "";
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof text - 1) < 0)
        return fail_errno(error, "cannot read the store's version from %s", path);
    if (strcmp(text, FORMAT) == 0)
        return true;
    g_strchomp(text);
    g_autofree char *shown = text_escape(text, strlen(text));
    return fail(error, TINE_ERROR_UNSUPPORTED,
                "the store in %s has the unknown format '%s'; use the Tine that wrote it",
                directory, shown);
}

static bool store_exists(const char *directory)
{
    g_auto(GStrv) names = directory_list(directory);
    return g_strv_contains((const char *const *)names, "format") ||
           g_strv_contains((const char *const *)names, "data.mdb");
}

static bool store_lock(Store *store, const char *directory, GError **error)
{
    store->lock_fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->lock_fd >= 0 && flock(store->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return fail(error, TINE_ERROR_WRONG_STATE, "the store in %s is in use by another engine",
                    directory);
    return fail_errno(error, "cannot lock the store in %s", directory);
}

static Store *store_new(const char *directory, size_t cache_bytes)
{
    Store *store = g_new(Store, 1);
    *store = (Store){
        .directory = g_strdup(directory),
        .lock_fd = -1,
        .cache = frame_cache_new(cache_bytes, CACHE_IDLE_MS),
        .tracker = use_tracker_new(),
        .quota_bytes = UINT64_MAX,

    };
    return store;
}

static bool store_attach(Store *store, const char *directory, bool writable, GError **error)
{
    if (!format_check(directory, error))
        return false;
    store->database = database_open(directory, writable, error);
    return store->database != NULL;
}

Store *store_open(const char *directory, GError **error)
{
    g_autoptr(Store) store = store_new(directory, MIN_CACHE_BYTES);
    if (!directory_make(directory, 0700, error) || !store_lock(store, directory, error))
        return NULL;
    g_autofree char *format = g_build_filename(directory, "format", NULL);
    if (!store_exists(directory) && !file_replace(format, FORMAT, strlen(FORMAT), true, error))
        return NULL;

    /* LMDB syncs its file, but not the entries that lead to it. */
    g_autofree char *parent = g_build_filename(directory, "..", NULL);
    if (!store_attach(store, directory, true, error) || !directory_sync(directory, error) ||
        !directory_sync(parent, error))
        return NULL;
    return g_steal_pointer(&store);
}

Store *store_open_read_only(const char *directory, GError **error)
{
    /* The writer rereads mostly nodes. A reader serves all guests' disks, so it caches more. */
    long share = sysconf(_SC_PHYS_PAGES) / RAM_PER_CACHE * sysconf(_SC_PAGESIZE);
    g_autoptr(Store) store = store_new(directory, CLAMP(share, MIN_CACHE_BYTES, MAX_CACHE_BYTES));
    return store_attach(store, directory, false, error) ? g_steal_pointer(&store) : NULL;
}

void store_free(Store *store)
{
    g_clear_pointer(&store->database, database_free);
    frame_cache_free(store->cache);
    use_tracker_unref(store->tracker);
    fd_clear(&store->lock_fd);
    g_free(store->directory);
    g_free(store);
}

const char *store_directory(const Store *store)
{
    return store->directory;
}

Database *store_database(const Store *store)
{
    return store->database;
}

UseTracker *store_use_tracker(const Store *store)
{
    return store->tracker;
}

Pin *pin_new(Store *store, const Tree *trees, size_t count)
{
    return use_tracker_pin(store->tracker, trees, count);
}

void store_set_quota(Store *store, uint64_t quota_bytes)
{
    store->quota_bytes = quota_bytes;
}

bool store_check_quota(Store *store, uint64_t more_bytes, GError **error)
{
    uint64_t quota_bytes = store->quota_bytes, used_bytes;
    if (quota_bytes == UINT64_MAX)
        return true;
    if (!store_bytes_in_use(store, &used_bytes, error))
        return false;
    if (used_bytes + more_bytes <= quota_bytes)
        return true;
    g_autofree char *quota = size_format(quota_bytes);
    return fail(error, TINE_ERROR_EXHAUSTED,
                "the store has reached its quota of %s; remove snapshots and run 'tine gc', or "
                "raise store-quota",
                quota);
}

void store_share_reserve(Store *store)
{
    database_share_reserve(store->database);
}

bool store_bytes_in_use(Store *store, uint64_t *bytes, GError **error)
{
    return database_bytes_in_use(store->database, bytes, error);
}

bool store_bytes_on_disk(Store *store, uint64_t *bytes, GError **error)
{
    return database_bytes_on_disk(store->database, bytes, error);
}

/* Reading one object */

static bool fail_damaged(GError **error, const PageId *id, const char *problem)
{
    g_autofree char *text = page_id_to_text(id);
    return fail(error, TINE_ERROR_DAMAGED, "the store is damaged: page %.16s %s", text, problem);
}

/* The next ingest repairs the frame, and so stores the object again if it meets it. */
static bool fail_in_frame(Store *store, uint64_t frame_number, const PageId *id, GError **error)
{
    use_tracker_add_suspect(store->tracker, frame_number);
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

/* Reading many pages, in the order of their frames */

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

/* A frame is decompressed for one of its objects, and its others are listed as well, so that
 * neighbours need no look-up in the index. An object is hashed when it is first read. Frames are
 * listed before they are decompressed, so that a second thread waits rather than do the same work.
 *
 * Frames fill slabs, in the order in which they come. A slab is a mapping the size of a huge page:
 * it costs one fault to get, and unlike memory from malloc() it is really gone when it is dropped.
 * A thread that lives for as long as there are slabs drops those that nobody uses. */
#include "cow-store/store/frame-cache.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "cow-store/base/scope.h"

enum {
    SLAB_BYTES = 2 << 20,
    TICKS_UNTIL_IDLE = 4,
};

typedef struct {
    PageId id;
    const uint8_t *content;
    uint32_t bytes;
    bool loading;
    atomic_bool verified;
} Object;

/* Lies at the start of its mapping. Objects follow it upwards, and their content comes down from
 * the end. No room is used twice, for pipes may still refer to its pages. */
typedef struct {
    atomic_uint references; /* the cache's, and one for each object that is borrowed */
    GList link;
    uint64_t used_at_tick;
    uint8_t *content;
    size_t count;
    Object objects[];
} Slab;

struct FrameCache {
    size_t max_slabs;
    unsigned tick_ms;

    pthread_mutex_t mutex; /* over the rest, and what is not atomic in a slab */
    pthread_cond_t loaded;
    GHashTable *objects; /* a set of Object, which can be searched by PageId */
    GQueue slabs;        /* the latest used first */
    Slab *filling;

    pthread_cond_t emptied;
    pthread_t evictor;
    bool evictor_exists, evicting;
    uint64_t tick;
};

static Slab *slab_new(void)
{
    uint8_t *room =
        mmap(NULL, 2 * SLAB_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        g_error("out of memory for the cache of frames");
    size_t lead = SLAB_BYTES - (uintptr_t)room % SLAB_BYTES;
    uint8_t *start = room + lead;
    munmap(room, lead);
    if (lead < SLAB_BYTES)
        munmap(start + SLAB_BYTES, SLAB_BYTES - lead);
    madvise(start, SLAB_BYTES, MADV_HUGEPAGE);

    Slab *slab = (Slab *)start;
    *slab = (Slab){.references = 1, .link.data = slab, .content = start + SLAB_BYTES};
    return slab;
}

static Slab *slab_of(const void *inside)
{
    return (Slab *)((const uint8_t *)inside - (uintptr_t)inside % SLAB_BYTES);
}

static void slab_unref(Slab *slab)
{
    if (--slab->references == 0)
        munmap(slab, SLAB_BYTES);
}

/* The caller of these holds the mutex. */

static void object_unlist(FrameCache *cache, const Object *object)
{
    if (g_hash_table_lookup(cache->objects, object) == object)
        g_hash_table_remove(cache->objects, object);
}

static void drop_oldest_slab(FrameCache *cache)
{
    Slab *slab = g_queue_pop_tail_link(&cache->slabs)->data;
    for (size_t i = 0; i < slab->count; i++)
        object_unlist(cache, &slab->objects[i]);
    if (cache->filling == slab)
        cache->filling = NULL;
    slab_unref(slab);
}

static void *evict_idle_slabs(void *data)
{
    FrameCache *cache = data;
    pthread_setname_np(pthread_self(), "cache-evictor");
    LOCK_SCOPE(&cache->mutex);
    while (cache->slabs.length > 0) {
        int64_t due_us = g_get_monotonic_time() + cache->tick_ms * G_TIME_SPAN_MILLISECOND;
        struct timespec due = {due_us / G_USEC_PER_SEC, due_us % G_USEC_PER_SEC * 1000};
        pthread_cond_clockwait(&cache->emptied, &cache->mutex, CLOCK_MONOTONIC, &due);
        cache->tick++;
        for (const Slab *oldest; (oldest = g_queue_peek_tail(&cache->slabs)) &&
                                 cache->tick - oldest->used_at_tick > TICKS_UNTIL_IDLE;)
            drop_oldest_slab(cache);
    }
    cache->evicting = false;
    return NULL;
}

/* Where a thread cannot be had, the next slab tries again. */
static void evictor_start(FrameCache *cache)
{
    if (cache->evictor_exists)
        pthread_join(cache->evictor, NULL);
    cache->evictor_exists = pthread_create(&cache->evictor, NULL, evict_idle_slabs, cache) == 0;
    cache->evicting = cache->evictor_exists;
}

static Slab *slab_with_room(FrameCache *cache, size_t count, size_t content_bytes)
{
    Slab *slab = cache->filling;
    if (slab && (size_t)(slab->content - (uint8_t *)&slab->objects[slab->count]) >=
                    count * sizeof(Object) + content_bytes)
        return slab;
    if (cache->slabs.length == cache->max_slabs)
        drop_oldest_slab(cache);
    cache->filling = slab_new();
    g_queue_push_head_link(&cache->slabs, &cache->filling->link);
    if (!cache->evicting)
        evictor_start(cache);
    return cache->filling;
}

static void slab_use(FrameCache *cache, Slab *slab)
{
    slab->references++;
    slab->used_at_tick = cache->tick;
    g_queue_unlink(&cache->slabs, &slab->link);
    g_queue_push_head_link(&cache->slabs, &slab->link);
}

/* These take the mutex themselves. */

/* The caller gets a reference to the object's slab. */
static Object *object_find(FrameCache *cache, const PageId *id)
{
    LOCK_SCOPE(&cache->mutex);
    Object *object;
    while ((object = g_hash_table_lookup(cache->objects, id)) && object->loading)
        pthread_cond_wait(&cache->loaded, &cache->mutex);
    if (object)
        slab_use(cache, slab_of(object));
    return object;
}

/* Gives the frame's objects, with a reference to their slab, or NULL if `slot` is listed by now. */
static Object *objects_list(FrameCache *cache, const Frame *frame, size_t slot)
{
    LOCK_SCOPE(&cache->mutex);
    if (g_hash_table_contains(cache->objects, &frame->ids[slot]))
        return NULL;
    size_t content_bytes = page_count_for(frame->count * frame->object_bytes) * PAGE_BYTES;
    Slab *slab = slab_with_room(cache, frame->count, content_bytes);
    slab_use(cache, slab);
    slab->content -= content_bytes;
    Object *objects = &slab->objects[slab->count];
    slab->count += frame->count;
    for (size_t i = 0; i < frame->count; i++) {
        objects[i] = (Object){frame->ids[i], slab->content + i * frame->object_bytes,
                              frame->object_bytes, .loading = true};
        g_hash_table_add(cache->objects, &objects[i]);
    }
    return objects;
}

static void objects_mark_loaded(FrameCache *cache, Object *objects, size_t count)
{
    LOCK_SCOPE(&cache->mutex);
    for (size_t i = 0; i < count; i++)
        objects[i].loading = false;
    pthread_cond_broadcast(&cache->loaded);
}

static void object_forget(FrameCache *cache, const Object *object)
{
    LOCK_SCOPE(&cache->mutex);
    object_unlist(cache, object);
}

/* A damaged object is forgotten, so that it hides no sound copy, and its reference is given up. */
static const void *object_verify(FrameCache *cache, Object *object, size_t size)
{
    if (!object->verified && page_id_matches(&object->id, object->content, object->bytes))
        object->verified = true;
    if (object->verified && object->bytes == size)
        return object->content;
    object_forget(cache, object);
    slab_unref(slab_of(object));
    return NULL;
}

FrameCache *frame_cache_new(size_t budget_bytes, unsigned idle_ms)
{
    FrameCache *cache = g_new(FrameCache, 1);
    *cache = (FrameCache){
        .max_slabs = MAX(budget_bytes / SLAB_BYTES, 1),
        .tick_ms = idle_ms / TICKS_UNTIL_IDLE,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .loaded = PTHREAD_COND_INITIALIZER,
        .objects = page_id_set_new(NULL),
        .emptied = PTHREAD_COND_INITIALIZER,
    };
    return cache;
}

void frame_cache_free(FrameCache *cache)
{
    pthread_mutex_lock(&cache->mutex);
    while (cache->slabs.length > 0)
        drop_oldest_slab(cache);
    pthread_cond_signal(&cache->emptied);
    pthread_mutex_unlock(&cache->mutex);
    if (cache->evictor_exists)
        pthread_join(cache->evictor, NULL);
    g_hash_table_unref(cache->objects);
    g_free(cache);
}

const void *frame_cache_borrow(FrameCache *cache, const PageId *id, size_t size)
{
    Object *object = object_find(cache, id);
    return object ? object_verify(cache, object, size) : NULL;
}

const void *frame_cache_load(FrameCache *cache, const Frame *frame, size_t slot, size_t size)
{
    Object *objects;
    while (!(objects = objects_list(cache, frame, slot))) {
        const void *content = frame_cache_borrow(cache, &frame->ids[slot], size);
        if (content)
            return content;
    }
    /* What a damaged frame leaves there is judged by the ids, like anything else. */
    frame_decompress(frame, (void *)objects->content);
    objects_mark_loaded(cache, objects, frame->count);
    return object_verify(cache, &objects[slot], size);
}

void frame_cache_return(const void *content)
{
    slab_unref(slab_of(content));
}

bool frame_cache_has_verified(FrameCache *cache, const PageId *id)
{
    LOCK_SCOPE(&cache->mutex);
    const Object *object = g_hash_table_lookup(cache->objects, id);
    return object && object->verified;
}

size_t frame_cache_bytes(FrameCache *cache)
{
    LOCK_SCOPE(&cache->mutex);
    return (size_t)cache->slabs.length * SLAB_BYTES;
}

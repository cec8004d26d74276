#include <pthread.h>
#include <string.h>

#include "cow-store/store/frame-cache.h"
#include "tests/unit/cow-store/fixture.h"

enum {
    FRAME_PAGES = FRAME_CONTENT_BYTES / PAGE_BYTES,
    FRAME_COUNT = 64,
    NEVER_MS = 3600 * 1000,
};

typedef struct {
    uint8_t *pages;
    GBytes *encoded;
    Frame frame;
} Sample;

static Sample samples[FRAME_COUNT];

/* `content` is stored under the ids of `pages`. */
static GBytes *encode(const uint8_t *pages, const uint8_t *content, Frame *frame)
{
    PageId ids[FRAME_PAGES];
    FrameObject objects[FRAME_PAGES];
    for (size_t i = 0; i < FRAME_PAGES; i++) {
        ids[i] = page_id_of(pages + i * PAGE_BYTES, PAGE_BYTES);
        objects[i] = (FrameObject){&ids[i], content + i * PAGE_BYTES};
    }
    GBytes *encoded = frame_compress(objects, FRAME_PAGES, PAGE_BYTES);
    g_assert_true(frame_parse(frame, g_bytes_get_data(encoded, NULL), g_bytes_get_size(encoded)));
    return encoded;
}

/* Checks and returns what was borrowed, if anything was. */
static bool check_and_return(const void *page, const Sample *sample, size_t slot)
{
    if (!page)
        return false;
    g_assert_cmpmem(page, PAGE_BYTES, sample->pages + slot * PAGE_BYTES, PAGE_BYTES);
    frame_cache_return(page);
    return true;
}

static bool is_cached(FrameCache *cache, const Sample *sample, size_t slot)
{
    return check_and_return(frame_cache_borrow(cache, &sample->frame.ids[slot], PAGE_BYTES), sample,
                            slot);
}

static void load(FrameCache *cache, const Sample *sample, size_t slot)
{
    g_assert_true(
        check_and_return(frame_cache_load(cache, &sample->frame, slot, PAGE_BYTES), sample, slot));
}

static void test_the_budget_goes_to_what_is_used(void)
{
    g_autoptr(FrameCache) cache = frame_cache_new(6 * MIB, NEVER_MS);
    for (size_t i = 0; i < FRAME_COUNT; i++) {
        load(cache, &samples[i], 0);
        g_assert_true(is_cached(cache, &samples[0], i % FRAME_PAGES));
        g_assert_cmpuint(frame_cache_bytes(cache), <=, 6 * MIB);
    }
    g_assert_false(is_cached(cache, &samples[20], 0));
    g_assert_true(is_cached(cache, &samples[FRAME_COUNT - 1], 7));
}

static void test_an_idle_cache_takes_no_memory(void)
{
    g_autoptr(FrameCache) cache = frame_cache_new(64 * MIB, 8);
    for (int round = 0; round < 3; round++) {
        const void *page = frame_cache_load(cache, &samples[0].frame, 0, PAGE_BYTES);
        while (frame_cache_bytes(cache) > 0)
            g_usleep(1000);
        g_assert_false(is_cached(cache, &samples[0], 0));
        g_assert_true(check_and_return(page, &samples[0], 0));
    }
}

static void test_damage_is_neither_returned_nor_kept(void)
{
    g_autoptr(FrameCache) cache = frame_cache_new(64 * MIB, NEVER_MS);
    const Sample *sample = &samples[0];
    g_autofree uint8_t *spoiled = g_memdup2(sample->pages, FRAME_CONTENT_BYTES);
    for (size_t slot = 1; slot <= 3; slot++)
        spoiled[slot * PAGE_BYTES] ^= 1;
    Frame frame;
    g_autoptr(GBytes) encoded = encode(sample->pages, spoiled, &frame);

    g_assert_null(frame_cache_load(cache, &frame, 1, PAGE_BYTES));
    g_assert_true(is_cached(cache, sample, 0));
    g_assert_false(is_cached(cache, sample, 1));
    g_assert_false(is_cached(cache, sample, 2));
    load(cache, sample, 3);
    g_assert_null(frame_cache_borrow(cache, &frame.ids[0], PAGE_BYTES / 2));
}

static void *read_everything(void *cache)
{
    for (size_t i = 0; i < 8 * FRAME_COUNT; i++)
        for (size_t slot = 0; slot < FRAME_PAGES; slot += 5)
            if (!is_cached(cache, &samples[i % FRAME_COUNT], slot))
                load(cache, &samples[i % FRAME_COUNT], slot);
    return NULL;
}

static void test_readers_outlast_what_is_dropped(void)
{
    g_autoptr(FrameCache) cache = frame_cache_new(2 * MIB, 4);
    pthread_t threads[4];
    for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
        g_assert_cmpint(pthread_create(&threads[i], NULL, read_everything, cache), ==, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
        pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (Sample *sample = samples; sample < samples + FRAME_COUNT; sample++) {
        sample->pages = distinct_pages(FRAME_PAGES);
        sample->encoded = encode(sample->pages, sample->pages, &sample->frame);
    }
    g_test_add_func("/frame-cache/the-budget-goes-to-what-is-used",
                    test_the_budget_goes_to_what_is_used);
    g_test_add_func("/frame-cache/an-idle-cache-takes-no-memory",
                    test_an_idle_cache_takes_no_memory);
    g_test_add_func("/frame-cache/damage-is-neither-returned-nor-kept",
                    test_damage_is_neither_returned_nor_kept);
    g_test_add_func("/frame-cache/readers-outlast-what-is-dropped",
                    test_readers_outlast_what_is_dropped);
    return g_test_run();
}

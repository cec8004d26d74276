/* A real store in a temporary folder, and content to put in it. Failures abort the test. */
#pragma once

#include "cow-store/store/records.h"
#include "cow-store/tree/tree.h"

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* `call` passes `&error` as its last argument. */
#define assert_ok(call) \
    G_STMT_START \
    { \
        g_autoptr(GError) error = NULL; \
        bool succeeded = (call); \
        g_assert_no_error(error); \
        g_assert_true(succeeded); \
    } \
    G_STMT_END

#define assert_fails(call, code) \
    G_STMT_START \
    { \
        g_autoptr(GError) error = NULL; \
        g_assert_false(call); \
        g_assert_error(error, TINE_ERROR, code); \
    } \
    G_STMT_END

typedef struct {
    char *home;
    char *directory; /* of the store */
    Store *store;
} Fixture;

Fixture *fixture_new(void);
void fixture_free(Fixture *fixture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Fixture, fixture_free)

void fixture_reopen(Fixture *fixture);

/* Gives the process mounts of its own, also without root. Call it before any thread starts. */
void mounts_make_private(void);

/* Makes the store anew on a tmpfs with these options, such as "size=20m". The reserve takes 16 MiB
 * of it. Unmount `directory` at the end. */
void fixture_move_to_small_disk(Fixture *fixture, const char *options);

/* Free with g_free(). */
char *fixture_path(const Fixture *fixture, const char *name);

uint64_t fixture_file_bytes(const Fixture *fixture);

/* These commit. */
Tree fixture_put(Fixture *fixture, const void *data, size_t size);
Tree fixture_update(Fixture *fixture, const Tree *base, const uint64_t *numbers, const void *pages,
                    size_t count);

/* Flips a bit in each place of the store's file that holds `bytes`, and opens the store again. */
void fixture_damage(Fixture *fixture, const void *bytes, size_t size);

void assert_tree_holds(Store *store, const Tree *tree, const void *data, size_t size);

/* Bytes that do not compress, from the test's seed. Free with g_free(). */
uint8_t *random_bytes(size_t size);

/* Pages that compress to almost nothing, and differ from all others that this gives. */
uint8_t *distinct_pages(size_t count);

/* From 0 up to, but not including, `end`. */
size_t random_below(size_t end);

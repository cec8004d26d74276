/* Work on the whole store: collecting, checking, measuring and compacting. Only the writer can do
 * it. Calls block, and run beside reads and ingests. Progress is reported while no transaction is
 * open, so its callback may sleep. */
#pragma once

#include "cow-store/tree/tree.h"

/* The store to oneself, as far as this work goes. While a survey exists nobody else collects, so a
 * tree that was kept when it began, or at any time since, can be passed to it without a pin. It
 * stays on the thread that began it. */
typedef struct Survey Survey;

/* Waits for its turn. `task` serves all the calls on it. */
Survey *survey_begin(Store *store, Task *task, GError **error);
void survey_free(Survey *survey);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Survey, survey_free)

/* In rising order. */
typedef enum {
    HARM_NONE,
    HARM_PAGES, /* some of its pages are missing */
    HARM_NODES, /* so are nodes, and with them the knowledge of which pages it has */
} Harm;

/* Goes through a tree, at a cost that follows what it does not share with those before it. The
 * tree is then kept from survey_collect(). */
bool survey_trace(Survey *survey, const Tree *tree, Harm *harm, GError **error);

typedef struct {
    uint64_t freed_objects;
    uint64_t freed_bytes; /* of frames and index entries, less those that were written anew */
} Collected;

/* Frees all but what has been traced, or pinned at any time since the survey began, and what
 * ingests use. Fails with TINE_ERROR_DAMAGED if a record is damaged, or one of those trees lacks
 * nodes. */
bool survey_collect(Survey *survey, Collected *collected, GError **error);

typedef struct {
    uint64_t frames, objects, bytes; /* that were read */
    uint64_t damaged_frames;         /* each now holds only what it truly has, or is gone */
    uint64_t mended_index_entries;   /* that were missing or wrong, and no longer are */
    uint64_t unreadable_places;      /* in LMDB's own structure, which cannot be mended */
} StoreCheck;

/* Verifies every frame and index entry, past the cache. Damaged objects leave the store, so an
 * ingest that meets their content stores it again. Call it before survey_trace(), which then tells
 * which trees have lost something. */
bool survey_check(Survey *survey, StoreCheck *check, GError **error);

typedef struct {
    uint64_t logical_bytes;   /* its pages that are not zeros, each time that they occur */
    uint64_t stored_bytes;    /* its distinct objects' shares of their frames and of the index */
    uint64_t exclusive_bytes; /* the part of that which no other owner has */
} Usage;

/* Each of `owners` is a GArray of Tree, and gets one of `usages`. */
bool survey_measure(Survey *survey, const GPtrArray *owners, Usage *usages, Usage *total,
                    GError **error);

/* Gives the space that is free inside the store back to the file system, and says how much. It
 * needs no room, and other processes keep the store open. */
bool store_compact(Store *store, Task *task, uint64_t *returned_bytes, GError **error);

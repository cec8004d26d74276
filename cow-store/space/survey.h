/* What the files of this folder share. */
#pragma once

#include "cow-store/space/space.h"
#include "cow-store/store/index.h"
#include "cow-store/store/store-private.h"

struct Survey {
    Store *store;
    Task *task;
    uint64_t last_frame; /* when it began; later frames are left alone */

    GHashTable *marks;   /* a frame's number -> a bit for each slot that has been traced */
    GHashTable *harmed;  /* a set of ids: missing pages, and the nodes over what is missing */
    GHashTable *unsound; /* the numbers of damaged frames that could not be mended */
    bool blind;          /* there may be objects in use that have not been marked */
    bool quiet;          /* tracing must not report progress, whose callback may sleep */
    uint64_t traced_nodes;
};

typedef struct {
    uint64_t frame_number; /* 0 if it is not there */
    uint16_t slot;
    uint16_t slot_count;  /* of its frame */
    uint32_t share_bytes; /* an equal part of its frame, and its index entry */
    bool doubtful;        /* damage kept it from being looked up, or it is of the wrong size */
} Place;

/* Finds objects that are at `height` in a tree. Zero ids are not there. */
bool survey_locate(Survey *survey, const PageId *ids, size_t count, unsigned height, Place *places,
                   GError **error);

bool survey_is_marked(const Survey *survey, uint64_t frame_number, size_t slot);

/* Fails with TINE_ERROR_CANCELLED, or reports progress. */
bool survey_advance(Survey *survey, const char *step, uint64_t done, uint64_t total,
                    GError **error);

/* Moves TINE_ERROR_DAMAGED out of the way and returns true; passes any other failure on. */
bool error_is_damage(GError **cause, GError **error);

/* Removes the index entries of frames that are gone. Given `wrong_count`, it also removes those
 * that name another object than their slot has, and adds their number to that. */
bool survey_prune_index(Survey *survey, uint64_t *wrong_count, GError **error);

/* The store's structure must have been checked. */
bool survey_compact(Survey *survey, uint64_t *returned_bytes, GError **error);

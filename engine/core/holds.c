#include "engine/core/holds.h"

#include "cow-store/base/scope.h"

struct Holds {
    Catalog *catalog;
    pthread_mutex_t lock;
    GPtrArray *active; /* of Hold */
    /* Sets of ids, during a review. */
    GHashTable *spared;
    GHashTable *condemned;
};

struct Hold {
    Holds *holds;
    char *id;
};

Holds *holds_new(Catalog *catalog)
{
    Holds *holds = g_new(Holds, 1);
    *holds = (Holds){catalog, PTHREAD_MUTEX_INITIALIZER, g_ptr_array_new(), NULL, NULL};
    return holds;
}

void holds_free(Holds *holds)
{
    g_ptr_array_unref(holds->active);
    g_free(holds);
}

Hold *hold_draft(Holds *holds, const char *id)
{
    LOCK_SCOPE(&holds->lock);
    if (holds->condemned && g_hash_table_contains(holds->condemned, id))
        return NULL;
    Hold *hold = g_new(Hold, 1);
    *hold = (Hold){holds, g_strdup(id)};
    g_ptr_array_add(holds->active, hold);
    if (holds->spared)
        g_hash_table_add(holds->spared, g_strdup(id));
    return hold;
}

Hold *hold_entry(Holds *holds, Entry *entry, GError **error)
{
    g_autoptr(Hold) hold = hold_draft(holds, entry->id);
    g_autoptr(Entry) present = hold ? catalog_get(holds->catalog, entry->id) : NULL;
    if (present)
        return g_steal_pointer(&hold);
    fail(error, TINE_ERROR_NOT_FOUND, "the %s '%s' has just been removed",
         kind_describe(entry_kind(entry)), entry->name);
    return NULL;
}

void hold_release(Hold *hold)
{
    LOCK_SCOPE(&hold->holds->lock);
    g_ptr_array_remove_fast(hold->holds->active, hold);
    g_free(hold->id);
    g_free(hold);
}

Review *review_begin(Holds *holds)
{
    LOCK_SCOPE(&holds->lock);
    g_assert(!holds->spared);
    holds->spared = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    holds->condemned = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < holds->active->len; i++)
        g_hash_table_add(holds->spared, g_strdup(((Hold *)holds->active->pdata[i])->id));
    return holds;
}

void review_end(Review *review)
{
    LOCK_SCOPE(&review->lock);
    g_clear_pointer(&review->spared, g_hash_table_unref);
    g_clear_pointer(&review->condemned, g_hash_table_unref);
}

bool review_condemn(Review *review, const char *id)
{
    LOCK_SCOPE(&review->lock);
    if (g_hash_table_contains(review->spared, id))
        return false;
    g_hash_table_add(review->condemned, g_strdup(id));
    return true;
}

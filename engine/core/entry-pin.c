#include "engine/core/entry-pin.h"

#include "cow-store/base/scope.h"

struct EntryPins {
    Catalog *catalog;
    pthread_mutex_t mutex;
    GPtrArray *active; /* of EntryPin */
    /* Sets of ids, during a pruning. */
    GHashTable *pinned;
    GHashTable *selected;
};

struct EntryPin {
    EntryPins *pins;
    char *id;
};

EntryPins *entry_pins_new(Catalog *catalog)
{
    EntryPins *pins = g_new(EntryPins, 1);
    *pins = (EntryPins){catalog, PTHREAD_MUTEX_INITIALIZER, g_ptr_array_new(), NULL, NULL};
    return pins;
}

void entry_pins_free(EntryPins *pins)
{
    g_ptr_array_unref(pins->active);
    g_free(pins);
}

EntryPin *entry_pins_add_id(EntryPins *pins, const char *id)
{
    LOCK_SCOPE(&pins->mutex);
    if (pins->selected && g_hash_table_contains(pins->selected, id))
        return NULL;
    EntryPin *pin = g_new(EntryPin, 1);
    *pin = (EntryPin){pins, g_strdup(id)};
    g_ptr_array_add(pins->active, pin);
    if (pins->pinned)
        g_hash_table_add(pins->pinned, g_strdup(id));
    return pin;
}

EntryPin *entry_pins_add(EntryPins *pins, Entry *entry, GError **error)
{
    g_autoptr(EntryPin) pin = entry_pins_add_id(pins, entry->id);
    g_autoptr(Entry) present = pin ? catalog_get(pins->catalog, entry->id) : NULL;
    if (present)
        return g_steal_pointer(&pin);
    fail(error, TINE_ERROR_NOT_FOUND, "the %s '%s' has just been removed",
         kind_describe(entry_kind(entry)), entry->name);
    return NULL;
}

void entry_pin_free(EntryPin *pin)
{
    LOCK_SCOPE(&pin->pins->mutex);
    g_ptr_array_remove_fast(pin->pins->active, pin);
    g_free(pin->id);
    g_free(pin);
}

Pruning *pruning_begin(EntryPins *pins)
{
    LOCK_SCOPE(&pins->mutex);
    g_assert(!pins->pinned);
    pins->pinned = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    pins->selected = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < pins->active->len; i++)
        g_hash_table_add(pins->pinned, g_strdup(((EntryPin *)pins->active->pdata[i])->id));
    return pins;
}

void pruning_end(Pruning *pruning)
{
    LOCK_SCOPE(&pruning->mutex);
    g_clear_pointer(&pruning->pinned, g_hash_table_unref);
    g_clear_pointer(&pruning->selected, g_hash_table_unref);
}

bool pruning_select(Pruning *pruning, const char *id)
{
    LOCK_SCOPE(&pruning->mutex);
    if (g_hash_table_contains(pruning->pinned, id))
        return false;
    g_hash_table_add(pruning->selected, g_strdup(id));
    return true;
}

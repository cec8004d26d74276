#include "snapshot/label.h"

#include "snapshot/name.h"

enum {
    MAX_LABELS = 256,
    MAX_KEY_BYTES = 128,
    MAX_VALUE_BYTES = 4096,
};

static bool label_check(const char *key, const char *value, GError **error)
{
    size_t length = strlen(key);
    if (length == 0 || length > MAX_KEY_BYTES || strspn(key, NAME_CHARACTERS "/:") != length) {
        g_autofree char *quoted = name_quote(key);
        return fail(error, TINE_ERROR_INVALID,
                    "%s cannot be a label's key: use 1 to %d letters, digits and - _ . / :", quoted,
                    MAX_KEY_BYTES);
    }
    if (strlen(value) > MAX_VALUE_BYTES || !g_utf8_validate(value, -1, NULL))
        return fail(error, TINE_ERROR_INVALID,
                    "the value of the label '%s' must be UTF-8 of at most %d bytes", key,
                    MAX_VALUE_BYTES);
    return true;
}

/* Steps through a table that may be NULL. Start with a zeroed cursor. */
typedef struct {
    GHashTableIter iterator;
    bool started;
    char *key, *value;
} Cursor;

static bool next_label(GHashTable *labels, Cursor *cursor)
{
    if (!labels)
        return false;
    if (!cursor->started)
        g_hash_table_iter_init(&cursor->iterator, labels);
    cursor->started = true;
    return g_hash_table_iter_next(&cursor->iterator, (void **)&cursor->key,
                                  (void **)&cursor->value);
}

bool labels_check(GHashTable *labels, GError **error)
{
    if (labels && g_hash_table_size(labels) > MAX_LABELS)
        return fail(error, TINE_ERROR_INVALID, "a request may have at most %d labels", MAX_LABELS);
    for (Cursor at = {0}; next_label(labels, &at);)
        if (!label_check(at.key, at.value, error))
            return false;
    return true;
}

static const char *label_find(const Record__Entry *entry, const char *key)
{
    for (size_t i = 0; i < entry->n_labels; i++)
        if (g_str_equal(entry->labels[i]->key, key))
            return entry->labels[i]->value;
    return NULL;
}

bool labels_match(GHashTable *labels, const Record__Entry *entry)
{
    for (Cursor at = {0}; next_label(labels, &at);)
        if (g_strcmp0(label_find(entry, at.key), at.value) != 0)
            return false;
    return true;
}

static void label_add(GPtrArray *labels, char *key, char *value)
{
    Record__Label label = RECORD__LABEL__INIT;
    label.key = key;
    label.value = value;
    g_ptr_array_add(labels, g_memdup2(&label, sizeof label));
}

static int label_compare(const void *a, const void *b)
{
    return strcmp((*(Record__Label *const *)a)->key, (*(Record__Label *const *)b)->key);
}

GPtrArray *labels_inherit(const Record__Entry *source, GHashTable *added)
{
    GPtrArray *labels = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; source && i < source->n_labels; i++)
        if (!added || !g_hash_table_contains(added, source->labels[i]->key))
            label_add(labels, source->labels[i]->key, source->labels[i]->value);
    for (Cursor at = {0}; next_label(added, &at);)
        label_add(labels, at.key, at.value);
    g_ptr_array_sort(labels, label_compare);
    return labels;
}

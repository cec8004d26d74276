/* The names that the catalog keeps free for entries that are being made. */
#include <inttypes.h>

#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "snapshot/catalog-private.h"
#include "snapshot/name.h"

enum {
    GENERATED_SUFFIX_LENGTH = 6
};

struct Claim {
    Catalog *catalog;
    Kind kind;
    GPtrArray *names;
};

/* With `lock` held. The array borrows the names. */
static GPtrArray *names_in_use(Catalog *catalog, Kind kind)
{
    GPtrArray *names = g_ptr_array_new();
    g_autoptr(GPtrArray) entries = catalog_select(catalog, kind, NULL, NULL);
    for (size_t i = 0; i < entries->len; i++)
        g_ptr_array_add(names, ((Entry *)entries->pdata[i])->name);
    for (size_t i = 0; i < catalog->claims->len; i++) {
        Claim *claim = catalog->claims->pdata[i];
        if (claim->kind == kind)
            g_ptr_array_extend(names, claim->names, NULL, NULL);
    }
    return names;
}

static Claim *claim_new(Catalog *catalog, Kind kind)
{
    Claim *claim = g_new(Claim, 1);
    *claim = (Claim){catalog, kind, g_ptr_array_new_with_free_func(g_free)};
    g_ptr_array_add(catalog->claims, claim);
    return claim;
}

static char *fresh_name(const char *stem, GPtrArray *used)
{
    for (;;) {
        /* It begins with a letter, so that it is never taken for the number of a fork. */
        g_autofree char *suffix = id_generate();
        suffix[GENERATED_SUFFIX_LENGTH] = '\0';
        g_autofree char *name = name_join(stem, suffix);
        if (g_ascii_isalpha(suffix[0]) &&
            !g_ptr_array_find_with_equal_func(used, name, g_str_equal, NULL))
            return g_steal_pointer(&name);
    }
}

Claim *catalog_claim(Catalog *catalog, Kind kind, const char *name, const char *stem,
                     GError **error)
{
    if (name && !name_check(name, error))
        return NULL;

    LOCK_SCOPE(&catalog->lock);
    g_autoptr(GPtrArray) used = names_in_use(catalog, kind);
    if (name && g_ptr_array_find_with_equal_func(used, name, g_str_equal, NULL)) {
        fail(error, TINE_ERROR_EXISTS,
             "the name '%s' is in use by another %s; choose a different "
             "one, or remove that %s",
             name, kind_describe(kind), kind_describe(kind));
        return NULL;
    }
    Claim *claim = claim_new(catalog, kind);
    g_ptr_array_add(claim->names, name ? g_strdup(name) : fresh_name(stem, used));
    return claim;
}

Claim *catalog_claim_numbered(Catalog *catalog, Kind kind, const char *stem, size_t count,
                              GError **error)
{
    if (!name_check(stem, error))
        return NULL;

    LOCK_SCOPE(&catalog->lock);
    g_autoptr(GPtrArray) used = names_in_use(catalog, kind);
    uint64_t number = 0;
    for (size_t i = 0; i < used->len; i++)
        number = MAX(number, name_number(used->pdata[i], stem));

    Claim *claim = claim_new(catalog, kind);
    while (claim->names->len < count) {
        g_autofree char *suffix = g_strdup_printf("%" PRIu64, ++number);
        g_autofree char *name = name_join(stem, suffix);
        if (!g_ptr_array_find_with_equal_func(used, name, g_str_equal, NULL))
            g_ptr_array_add(claim->names, g_steal_pointer(&name));
    }
    return claim;
}

char *claim_name(const Claim *claim, size_t index)
{
    return claim->names->pdata[index];
}

void claim_free(Claim *claim)
{
    LOCK_SCOPE(&claim->catalog->lock);
    g_ptr_array_remove_fast(claim->catalog->claims, claim);
    g_ptr_array_unref(claim->names);
    g_free(claim);
}

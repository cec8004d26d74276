#include "engine/network/formats/names.h"

#include "engine/network/rules/address.h"

typedef struct {
    uint32_t first;
    uint32_t newest;
    GHashTable *by_text;
} StandInRange;

struct Names {
    StandInRange ranges[2]; /* private, then public */
    GHashTable *by_address;
    GQueue order;
};

static StandInRange range_new(uint32_t first)
{
    return (StandInRange){first, first,
                          g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free)};
}

Names *names_new(void)
{
    Names *names = g_new0(Names, 1);
    names->ranges[false] = range_new(PRIVATE_STAND_INS_V4);
    names->ranges[true] = range_new(PUBLIC_STAND_INS_V4);
    names->by_address = g_hash_table_new(g_int_hash, g_int_equal);
    return names;
}

void names_free(Names *names)
{
    g_hash_table_unref(names->by_address);
    for (size_t i = 0; i < G_N_ELEMENTS(names->ranges); i++)
        g_hash_table_unref(names->ranges[i].by_text);
    g_free(names);
}

static bool is_public_stand_in(uint32_t address)
{
    return address - PUBLIC_STAND_INS_V4 < STAND_IN_COUNT;
}

bool names_range_contains(uint32_t address)
{
    return is_public_stand_in(address) || address - PRIVATE_STAND_INS_V4 < STAND_IN_COUNT;
}

static const Name *names_use(Names *names, Name *name)
{
    if (name) {
        g_queue_unlink(&names->order, &name->in_order);
        g_queue_push_tail_link(&names->order, &name->in_order);
    }
    return name;
}

const Name *names_find(Names *names, const char *text, bool is_public)
{
    return names_use(names, g_hash_table_lookup(names->ranges[is_public].by_text, text));
}

const Name *names_find_address(Names *names, uint32_t address)
{
    return names_use(names, g_hash_table_lookup(names->by_address, &address));
}

static void names_remove(Names *names, Name *name)
{
    if (!name)
        return;
    g_queue_unlink(&names->order, &name->in_order);
    g_hash_table_remove(names->by_address, &name->address);
    g_hash_table_remove(names->ranges[is_public_stand_in(name->address)].by_text, name->text);
}

const Name *names_put(Names *names, const char *text, uint32_t address)
{
    StandInRange *range = &names->ranges[is_public_stand_in(address)];
    names_remove(names, g_hash_table_lookup(range->by_text, text));
    names_remove(names, g_hash_table_lookup(names->by_address, &address));
    if (names->order.length == NAMES_LIMIT)
        names_remove(names, g_queue_peek_head(&names->order));

    size_t size = strlen(text) + 1;
    Name *name = g_malloc0(sizeof *name + size);
    name->in_order.data = name;
    name->address = address;
    memcpy(name->text, text, size);
    g_queue_push_tail_link(&names->order, &name->in_order);
    g_hash_table_insert(range->by_text, name->text, name);
    g_hash_table_insert(names->by_address, &name->address, name);
    range->newest = MAX(range->newest, address);
    return name;
}

const Name *names_add(Names *names, const char *text, bool is_public)
{
    StandInRange *range = &names->ranges[is_public];
    do
        range->newest = range->first + (range->newest + 1 - range->first) % STAND_IN_COUNT;
    while (g_hash_table_contains(names->by_address, &range->newest));
    return names_put(names, text, range->newest);
}

const GList *names_list(const Names *names)
{
    return names->order.head;
}

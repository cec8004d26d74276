#include "engine/network/formats/names.h"

#define RANGE_FIRST 0xc6120000U
#define RANGE_SIZE 0x20000U

struct Names {
    GHashTable *by_text;
    GHashTable *by_address;
    GQueue order;
    uint32_t newest;
};

Names *names_new(void)
{
    Names *names = g_new0(Names, 1);
    names->by_text = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    names->by_address = g_hash_table_new(g_int_hash, g_int_equal);
    names->newest = RANGE_FIRST;
    return names;
}

void names_free(Names *names)
{
    g_hash_table_unref(names->by_address);
    g_hash_table_unref(names->by_text);
    g_free(names);
}

bool names_range_contains(uint32_t address)
{
    return address - RANGE_FIRST < RANGE_SIZE;
}

static const Name *names_use(Names *names, Name *name)
{
    if (name) {
        g_queue_unlink(&names->order, &name->in_order);
        g_queue_push_tail_link(&names->order, &name->in_order);
    }
    return name;
}

const Name *names_find(Names *names, const char *text)
{
    return names_use(names, g_hash_table_lookup(names->by_text, text));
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
    g_hash_table_remove(names->by_text, name->text);
}

const Name *names_put(Names *names, const char *text, uint32_t address)
{
    names_remove(names, g_hash_table_lookup(names->by_text, text));
    names_remove(names, g_hash_table_lookup(names->by_address, &address));
    if (names->order.length == NAMES_LIMIT)
        names_remove(names, g_queue_peek_head(&names->order));

    size_t size = strlen(text) + 1;
    Name *name = g_malloc0(sizeof *name + size);
    name->in_order.data = name;
    name->address = address;
    memcpy(name->text, text, size);
    g_queue_push_tail_link(&names->order, &name->in_order);
    g_hash_table_insert(names->by_text, name->text, name);
    g_hash_table_insert(names->by_address, &name->address, name);
    names->newest = MAX(names->newest, address);
    return name;
}

const Name *names_add(Names *names, const char *text)
{
    do
        names->newest = RANGE_FIRST + (names->newest + 1 - RANGE_FIRST) % RANGE_SIZE;
    while (g_hash_table_contains(names->by_address, &names->newest));
    return names_put(names, text, names->newest);
}

const GList *names_list(const Names *names)
{
    return names->order.head;
}

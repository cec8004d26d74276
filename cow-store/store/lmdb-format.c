/* The layout is that of LMDB's data format 1 on a 64-bit host, which is all that it would open. */
#include "cow-store/store/lmdb-format.h"

#include <lmdb.h>
#include <string.h>

#include "cow-store/base/file.h"
#include "cow-store/store/index.h"

#define META_MAGIC 0xBEEFC0DE

enum {
    PAGE_BRANCH = 0x01,
    PAGE_LEAF = 0x02,
    PAGE_META = 0x08,
    PAGE_FIXED = 0x20, /* a leaf of index entries, which has no items */
    PAGE_KIND_MASK = 0x2f,

    ITEM_OVERFLOW = 0x01,
    ITEM_TREE = 0x02,
    ITEM_DUPLICATES = 0x04,

    MAX_DEPTH = 32,
    DATA_VERSION = 1,
};

typedef struct {
    uint64_t number;
    uint16_t key_bytes, flags;
    uint16_t lower, upper; /* the gap between the offsets of the items and the items */
} PageHeader;

/* Its key follows, and then in a leaf its value. */
typedef struct {
    uint32_t size; /* of the value; in a branch, this and `flags` are a page's number */
    uint16_t flags, key_bytes;
} Item;

/* A key of the free list is a commit, and its value the pages that the commit freed. */
typedef struct {
    uint64_t last_commit;
    uint64_t sought_page;
    bool is_free;
} FreeSearch;

typedef struct {
    int fd;
    uint64_t last_page;
    uint8_t *taken;
    bool whole;
    FreeSearch *search; /* for a walk of the free list alone */
} Walk;

void lmdb_set_constants(LmdbMeta *meta, uint64_t page)
{
    *meta = (LmdbMeta){
        .page = page,
        .flags = PAGE_META,
        .magic = META_MAGIC,
        .version = DATA_VERSION,
        .map_bytes = meta->map_bytes,
        .free_list = meta->free_list,
        .tables = meta->tables,
        .last_page = meta->last_page,
        .commit = meta->commit,
    };
    meta->free_list.key_bytes = PAGE_BYTES; /* where LMDB keeps the size of its pages */
    meta->free_list.flags = MDB_INTEGERKEY;
    meta->tables.flags = 0;
}

static bool pages_take(const Walk *walk, uint64_t first, uint64_t count)
{
    if (first < META_PAGES || first > walk->last_page || count > walk->last_page - first + 1)
        return false;
    for (uint64_t page = first; page < first + count; page++) {
        if (walk->taken[page / 8] >> page % 8 & 1)
            return false;
        walk->taken[page / 8] |= 1 << page % 8;
    }
    return true;
}

/* How many items the page has, or 0 if it is malformed or not of this kind. */
static size_t header_read(const uint8_t *page, size_t size, unsigned kind, PageHeader *header)
{
    if (size < sizeof *header)
        return 0;
    memcpy(header, page, sizeof *header);
    if ((header->flags & PAGE_KIND_MASK) != kind || header->lower < sizeof *header ||
        header->lower > header->upper || header->upper > size)
        return 0;
    size_t count = (header->lower - sizeof *header) / sizeof(uint16_t);
    return kind & PAGE_FIXED && sizeof *header + count * INDEX_ENTRY_BYTES > size ? 0 : count;
}

static bool page_walk(const Walk *walk, uint64_t number, unsigned depth, unsigned leaf_kind);

static bool tree_walk_pages(const Walk *walk, const LmdbTree *tree, unsigned leaf_kind)
{
    if (tree->root == UINT64_MAX)
        return tree->depth == 0;
    return tree->depth > 0 && tree->depth <= MAX_DEPTH &&
           page_walk(walk, tree->root, tree->depth, leaf_kind);
}

static bool is_large_table(const uint8_t *name, size_t size)
{
    return (size == strlen("frames") && memcmp(name, "frames", size) == 0) ||
           (size == strlen("index") && memcmp(name, "index", size) == 0);
}

/* A value is a count, and then that many pages. */
static bool search_note(const Walk *walk, const Item *item, const uint8_t *key, const void *value)
{
    FreeSearch *search = walk->search;
    uint64_t commit, count = item->size / sizeof(uint64_t);
    if (!search)
        return true;
    if (item->key_bytes != sizeof commit || count == 0)
        return false;
    g_autofree uint64_t *words = g_malloc(item->size);
    memcpy(words, value, item->flags == ITEM_OVERFLOW ? sizeof *words : item->size);
    if (item->flags == ITEM_OVERFLOW &&
        !file_read_at(walk->fd, words, item->size, words[0] * PAGE_BYTES + sizeof(PageHeader)))
        return false;
    memcpy(&commit, key, sizeof commit);
    search->last_commit = MAX(search->last_commit, commit);
    for (size_t i = 1; i < count && i <= words[0]; i++)
        search->is_free |= words[i] == search->sought_page;
    return true;
}

/* `room` is what the page has from `key` on. */
static bool value_walk(const Walk *walk, const Item *item, const uint8_t *key, size_t room)
{
    const uint8_t *value = key + item->key_bytes;
    size_t size = item->flags == ITEM_OVERFLOW ? sizeof(uint64_t) : item->size;
    if (item->key_bytes + size > room)
        return false;
    uint64_t first;
    LmdbTree tree;
    PageHeader header;
    switch (item->flags) {
    case 0:
        return search_note(walk, item, key, value);
    case ITEM_OVERFLOW:
        memcpy(&first, value, sizeof first);
        return pages_take(walk, first, (sizeof header + item->size - 1) / PAGE_BYTES + 1) &&
               search_note(walk, item, key, value);
    case ITEM_DUPLICATES:
        return header_read(value, size, PAGE_LEAF | PAGE_FIXED, &header) > 0 &&
               header.key_bytes == INDEX_ENTRY_BYTES;
    case ITEM_TREE:
    case ITEM_TREE | ITEM_DUPLICATES:
        if (size != sizeof tree)
            return false;
        memcpy(&tree, value, sizeof tree);
        if (item->flags & ITEM_DUPLICATES)
            return tree.key_bytes == INDEX_ENTRY_BYTES &&
                   tree_walk_pages(walk, &tree, PAGE_LEAF | PAGE_FIXED);
        return (!walk->whole && is_large_table(key, item->key_bytes)) ||
               tree_walk_pages(walk, &tree, PAGE_LEAF);
    default:
        return false;
    }
}

static bool page_walk(const Walk *walk, uint64_t number, unsigned depth, unsigned leaf_kind)
{
    size_t size = PAGE_BYTES;
    g_autofree uint8_t *page = g_malloc(size);
    if (!pages_take(walk, number, 1) || !file_read_at(walk->fd, page, size, number * size))
        return false;
    PageHeader header;
    unsigned kind = depth > 1 ? PAGE_BRANCH : leaf_kind;
    size_t count = header_read(page, size, kind, &header);
    if (count == 0 || header.number != number)
        return false;
    for (size_t i = 0; i < count && !(kind & PAGE_FIXED); i++) {
        uint16_t offset;
        Item item;
        memcpy(&offset, page + sizeof header + i * sizeof offset, sizeof offset);
        if (offset < header.upper || offset + sizeof item > size)
            return false;
        memcpy(&item, page + offset, sizeof item);
        size_t room = size - offset - sizeof item;
        uint64_t child = (uint64_t)item.flags << 32 | item.size;
        if (kind == PAGE_LEAF
                ? !value_walk(walk, &item, page + offset + sizeof item, room)
                : item.key_bytes > room || !page_walk(walk, child, depth - 1, leaf_kind))
            return false;
    }
    return true;
}

bool lmdb_trees_are_sound(int fd, const LmdbMeta *meta, uint8_t *taken, bool whole)
{
    Walk walk = {fd, meta->last_page, taken, whole, NULL};
    return tree_walk_pages(&walk, &meta->free_list, PAGE_LEAF) &&
           tree_walk_pages(&walk, &meta->tables, PAGE_LEAF);
}

/* Each commit but the first frees at least the former root of the tables. */
uint64_t lmdb_find_commit(int fd, const LmdbMeta *meta)
{
    if (meta->last_page >= MAP_BYTES / PAGE_BYTES)
        return COMMIT_UNKNOWN;
    g_autofree uint8_t *taken = g_malloc0(meta->last_page / 8 + 1);
    FreeSearch search = {.last_commit = meta->tables.depth > 0, .sought_page = meta->tables.root};
    Walk walk = {fd, meta->last_page, taken, false, &search};
    if (!tree_walk_pages(&walk, &meta->free_list, PAGE_LEAF))
        return COMMIT_UNKNOWN;
    return search.is_free ? 0 : search.last_commit;
}

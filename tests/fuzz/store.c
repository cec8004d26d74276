/* What the store holds: frames, the nodes of trees, and the catalog's entries. */
#include "cow-store/base/file.h"
#include "cow-store/store/frame.h"
#include "cow-store/store/objects.h"
#include "cow-store/store/records.h"
#include "cow-store/tree/node.h"
#include "snapshot/content.h"
#include "snapshot/entry.h"
#include "snapshot/profile.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_OBJECTS = 16,
    RUNS_PER_STORE = 1000,
};

void fuzz_store_frame(Input input)
{
    Frame frame;
    if (!frame_parse(&frame, input.bytes, input.size))
        return;
    g_assert_cmpuint(frame.count * frame.object_bytes, <=, FRAME_CONTENT_BYTES);
    g_free(g_memdup2(frame.ids, frame.count * sizeof(PageId)));
    g_autofree void *content = g_malloc(frame.count * frame.object_bytes);
    frame_decompress(&frame, content);
}

/* It is shared by many runs, since making one is slow, but not by so many that it grows large. */
static Store *scratch_store(void)
{
    static Store *store;
    static unsigned runs;
    if (runs++ % RUNS_PER_STORE == 0) {
        g_autofree char *path = scratch_path("store");
        g_clear_pointer(&store, store_free);
        path_remove(path, NULL);
        store = store_open(path, NULL);
        g_assert_nonnull(store);
    }
    return store;
}

/* A node is named by its hash, so bytes at random never reach the code that reads one. Here a child
 * is the index of an earlier object: zeros, one that is missing, a page, and then the nodes. */
static size_t add_objects(Ingest *ingest, Input input, PageId *ids)
{
    const uint8_t page[PAGE_BYTES] = {1};
    ids[0] = (PageId){0};
    ids[1] = page_id_of("missing", 7);
    g_assert_true(ingest_add(ingest, page, sizeof page, 1, &ids[2], NULL));
    size_t count = 3;
    for (; count < MAX_OBJECTS && input.size > 0; count++) {
        Node node;
        for (size_t i = 0; i < FANOUT; i++)
            node.children[i] = ids[input_take_number(&input, 1) % count];
        g_assert_true(ingest_add(ingest, &node, sizeof node, 1, &ids[count], NULL));
    }
    return count;
}

/* The tree's size, an offset in it, and its nodes. */
void fuzz_tree_nodes(Input input)
{
    Store *store = scratch_store();
    g_autoptr(Ingest) ingest = ingest_new(store);
    uint64_t size_bytes = input_take_number(&input, 8);
    uint64_t offset = input_take_number(&input, 8);
    PageId ids[MAX_OBJECTS];
    size_t count = add_objects(ingest, input, ids);
    g_assert_true(records_commit(store, NULL, ingest, NULL));

    Tree tree = {ids[count - 1], size_bytes};
    uint8_t bytes[2 * PAGE_BYTES] = {0};
    g_autoptr(GError) error = NULL;
    bool was_read = tree_read(store, &tree, bytes, sizeof bytes, offset, &error);
    assert_outcome(was_read, error);
    g_autoptr(TreeDiff) diff =
        tree_diff(store, &(Tree){ids[count - 2], size_bytes}, &tree, 64, NULL);
    for (size_t i = 0; diff && i < diff->count; i++)
        g_assert_cmpuint(diff->numbers[i], <, page_count_for(size_bytes));
    tree_update(ingest, &tree, &(uint64_t){offset / PAGE_BYTES}, bytes, 1, &tree, NULL);
}

/* The engine follows an entry's pointers unchecked. */
void fuzz_catalog_entry(Input input)
{
    g_autoptr(Entry) entry = entry_parse(input.bytes, input.size, NULL);
    if (!entry)
        return;
    g_array_unref(entry_list_parts(entry));
    if (entry_kind(entry) == KIND_IMAGE) {
        tree_from_record(entry->image->disk);
        tree_from_record(entry->image->boot->kernel);
        return;
    }
    bool is_vm = entry_kind(entry) == KIND_VM;
    const Record__Content *content = is_vm ? entry->vm->content : entry->snapshot->content;
    const Record__Profile *profile = is_vm ? entry->vm->profile : entry->snapshot->profile;
    if (content)
        content_from_record(content);
    tree_from_record(profile->boot->initramfs);
    if (profile_check(profile, NULL))
        g_assert_null(strpbrk(profile->machine_type, ",<>'\" ")
                          ?: strpbrk(profile->cpu_model, ",<>'\" "));
}

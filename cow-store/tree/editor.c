/* A tree is rewritten a row at a time, a row being the nodes at one height above the changed
 * pages. Going down reads each row's nodes; coming back up hands each row to the ingest as one
 * batch, which keeps neighbouring nodes together in their frames. */
#include "cow-store/tree/editor.h"

#include <inttypes.h>
#include <string.h>

#include "cow-store/base/file.h"
#include "cow-store/store/objects.h"
#include "cow-store/tree/node.h"

enum {
    STAGED_PAGES = 2048,
    MAX_CHANGES = 256 * 1024, /* bounds the memory that a rewrite takes */
};

struct TreeEditor {
    Ingest *ingest;
    Tree tree;
    GArray *numbers; /* of the changed pages that `tree` does not have yet */
    GArray *ids;     /* their new ids */

    /* Pages read from a file, gathered to make a batch that is worth all cores. */
    uint8_t *staged;
    uint64_t staged_numbers[STAGED_PAGES];
    size_t staged_count;
};

typedef struct {
    size_t count;
    uint64_t *positions; /* ascending, among all things of this height */
    PageId *ids;
} Row;

TreeEditor *tree_editor_new(Ingest *ingest, const Tree *base)
{
    TreeEditor *editor = g_new0(TreeEditor, 1);
    editor->ingest = ingest;
    editor->tree = *base;
    ingest_build_on(ingest, base);
    editor->numbers = g_array_new(false, false, sizeof(uint64_t));
    editor->ids = g_array_new(false, false, sizeof(PageId));
    return editor;
}

void tree_editor_free(TreeEditor *editor)
{
    g_array_unref(editor->numbers);
    g_array_unref(editor->ids);
    pages_clear(&editor->staged);
    g_free(editor);
}

/* Brings the ids of `row`, which is at `height`, up to date with the changes. */
static bool row_rewrite(TreeEditor *editor, Row *row, unsigned height, GError **error)
{
    if (height == 0) {
        memcpy(row->ids, editor->ids->data, row->count * sizeof(PageId));
        return true;
    }
    g_autofree Node *nodes = g_new(Node, row->count);
    if (!ingest_read_nodes(editor->ingest, row->ids, row->count, nodes, sizeof(Node), error))
        return false;

    size_t room = MIN(row->count * FANOUT, editor->numbers->len);
    g_autofree uint64_t *positions = g_new(uint64_t, room);
    g_autofree PageId *ids = g_new(PageId, room);
    g_autofree PageId **slots = g_new(PageId *, room); /* where each id lies in `nodes` */
    size_t count = 0;
    for (size_t i = 0, parent = 0; i < editor->numbers->len; i++) {
        uint64_t position = g_array_index(editor->numbers, uint64_t, i) / span_at(height - 1);
        if (count > 0 && positions[count - 1] == position)
            continue;
        if (row->positions[parent] != position / FANOUT)
            parent++;
        positions[count] = position;
        slots[count] = &nodes[parent].children[position % FANOUT];
        ids[count] = *slots[count];
        count++;
    }

    if (!row_rewrite(editor, &(Row){count, positions, ids}, height - 1, error))
        return false;
    for (size_t i = 0; i < count; i++)
        *slots[i] = ids[i];
    return ingest_add(editor->ingest, nodes, sizeof(Node), row->count, row->ids, error);
}

static bool changes_apply(TreeEditor *editor, GError **error)
{
    Row top = {1, &(uint64_t){0}, &editor->tree.root};
    if (editor->numbers->len > 0 && !row_rewrite(editor, &top, tree_height(&editor->tree), error))
        return false;
    g_array_set_size(editor->numbers, 0);
    g_array_set_size(editor->ids, 0);
    return true;
}

/* As tree_update(), for arguments that are known to be right. It must not overtake staged pages. */
static bool tree_editor_put(TreeEditor *editor, const uint64_t *numbers, const void *pages,
                            size_t count, GError **error)
{
    if (count == 0)
        return true;
    size_t earlier = editor->numbers->len;
    g_array_append_vals(editor->numbers, numbers, count);
    g_array_set_size(editor->ids, earlier + count);
    PageId *ids = &g_array_index(editor->ids, PageId, earlier);
    return ingest_add(editor->ingest, pages, PAGE_BYTES, count, ids, error) &&
           (editor->numbers->len < MAX_CHANGES || changes_apply(editor, error));
}

static bool staged_put(TreeEditor *editor, GError **error)
{
    size_t count = editor->staged_count;
    editor->staged_count = 0;
    return tree_editor_put(editor, editor->staged_numbers, editor->staged, count, error);
}

bool tree_editor_copy(TreeEditor *editor, int fd, uint64_t first, uint64_t end, GError **error)
{
    if (!editor->staged)
        editor->staged = pages_new(STAGED_PAGES);
    while (first < end) {
        size_t count = MIN(end - first, STAGED_PAGES - editor->staged_count);
        uint8_t *pages = editor->staged + editor->staged_count * PAGE_BYTES;
        size_t size = MIN(count * PAGE_BYTES, editor->tree.size_bytes - first * PAGE_BYTES);
        if (!file_read_at(fd, pages, size, first * PAGE_BYTES))
            return fail_errno(error, "cannot read a file into the store");
        memset(pages + size, 0, count * PAGE_BYTES - size);
        for (size_t i = 0; i < count; i++)
            editor->staged_numbers[editor->staged_count++] = first++;
        if (editor->staged_count == STAGED_PAGES && !staged_put(editor, error))
            return false;
    }
    return true;
}

bool tree_editor_finish(TreeEditor *editor, Tree *out, GError **error)
{
    if (!staged_put(editor, error) || !changes_apply(editor, error))
        return false;
    ingest_note_made(editor->ingest, &editor->tree);
    *out = editor->tree;
    return true;
}

/* The functions of tree.h that make a tree from memory */

static bool update_check(const Tree *base, const uint64_t *numbers, const uint8_t *pages,
                         size_t count, GError **error)
{
    if (count == 0)
        return true;
    for (size_t i = 1; i < count; i++)
        if (numbers[i] <= numbers[i - 1])
            return fail(error, TINE_ERROR_INVALID, "page %" PRIu64 " is out of order", numbers[i]);

    uint64_t last = numbers[count - 1];
    if (last < page_count_for(base->size_bytes)) {
        size_t used = MIN(base->size_bytes - last * PAGE_BYTES, PAGE_BYTES);
        if (bytes_are_zero(pages + (count - 1) * PAGE_BYTES + used, PAGE_BYTES - used))
            return true;
    }
    return fail(error, TINE_ERROR_INVALID,
                "page %" PRIu64 " goes past the end of %" PRIu64 " bytes", last, base->size_bytes);
}

bool tree_update(Ingest *ingest, const Tree *base, const uint64_t *numbers, const void *pages,
                 size_t count, Tree *out, GError **error)
{
    g_autoptr(TreeEditor) editor = tree_editor_new(ingest, base);
    return update_check(base, numbers, pages, count, error) &&
           tree_editor_put(editor, numbers, pages, count, error) &&
           tree_editor_finish(editor, out, error);
}

bool tree_grow(Ingest *ingest, const Tree *base, uint64_t size_bytes, Tree *out, GError **error)
{
    if (size_bytes < base->size_bytes)
        return fail(error, TINE_ERROR_INVALID, "cannot shrink %" PRIu64 " bytes to %" PRIu64,
                    base->size_bytes, size_bytes);
    ingest_build_on(ingest, base);
    Tree grown = {base->root, size_bytes};
    for (unsigned height = tree_height(base); height < tree_height(&grown); height++) {
        Node parent = {.children = {grown.root}};
        if (!ingest_add(ingest, &parent, sizeof parent, 1, &grown.root, error))
            return false;
    }
    ingest_note_made(ingest, &grown);
    *out = grown;
    return true;
}

bool tree_from_bytes(Ingest *ingest, const void *data, size_t size, Tree *out, GError **error)
{
    size_t whole = size / PAGE_BYTES, rest = size % PAGE_BYTES;
    g_autofree uint64_t *numbers = g_new(uint64_t, whole + 1);
    for (size_t i = 0; i <= whole; i++)
        numbers[i] = i;
    uint8_t last[PAGE_BYTES] = {0};
    if (rest > 0)
        memcpy(last, (const uint8_t *)data + whole * PAGE_BYTES, rest);

    Tree empty = tree_empty(size);
    g_autoptr(TreeEditor) editor = tree_editor_new(ingest, &empty);
    return tree_editor_put(editor, numbers, data, whole, error) &&
           tree_editor_put(editor, &numbers[whole], last, rest > 0, error) &&
           tree_editor_finish(editor, out, error);
}

#include "grpc-api/clients/cli/sandbox/outgoing.h"

#include "grpc-api/clients/cli/copy/tree-path.h"
#include "grpc-api/clients/cli/sandbox/credentials.h"
#include "grpc-api/clients/cli/sandbox/git.h"

enum {
    CHUNK_BYTES = 64 * 1024
};

typedef struct {
    const char *top;
    const GitGuard *guard;
    TreeSink sink;
    void *data;
    bool drops_content; /* of the latest file, which has been sent with another */
} Outgoing;

static TreeChoice choose(const char *path, const void *selection)
{
    return selection_sends(selection, path) ? TREE_TAKE : TREE_SKIP;
}

static bool send_cleaned(const Outgoing *outgoing, Tine__V1__FileInfo entry, const char *path,
                         GError **error)
{
    g_autoptr(GString) text = credentials_load_without(path, error);
    if (!text)
        return false;
    entry.size_bytes = text->len;
    Tine__V1__TreePart part = TINE__V1__TREE_PART__INIT;
    part.part_case = TINE__V1__TREE_PART__PART_ENTRY;
    part.entry = &entry;
    bool sent = outgoing->sink(&part, outgoing->data, error);
    part.part_case = TINE__V1__TREE_PART__PART_DATA;
    for (size_t done = 0; sent && done < entry.size_bytes; done += CHUNK_BYTES) {
        part.data = (ProtobufCBinaryData){MIN(entry.size_bytes - done, CHUNK_BYTES),
                                          (uint8_t *)text->str + done};
        sent = outgoing->sink(&part, outgoing->data, error);
    }
    return sent;
}

static bool on_part(const Tine__V1__TreePart *part, void *data, GError **error)
{
    Outgoing *outgoing = data;
    if (part->part_case != TINE__V1__TREE_PART__PART_ENTRY)
        return outgoing->drops_content || outgoing->sink(part, outgoing->data, error);
    g_autofree char *path = bytes_to_string(part->entry->path);
    g_autofree char *whole = g_build_filename(outgoing->top, path, NULL);
    outgoing->drops_content = part->entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_FILE &&
                              git_guard_covers(outgoing->guard, path) &&
                              credentials_may_be_in(whole);
    return outgoing->drops_content ? send_cleaned(outgoing, *part->entry, whole, error)
                                   : outgoing->sink(part, outgoing->data, error);
}

bool outgoing_walk(const char *top, const Selection *selection, TreeSink sink, void *data,
                   GError **error)
{
    g_autoptr(GitGuard) guard = git_guard_new(top, selection);
    return tree_walk_filtered(top, &(TreeFilter){choose, selection}, on_part,
                              &(Outgoing){top, guard, sink, data, false}, error);
}

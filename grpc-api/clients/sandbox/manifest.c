#include "grpc-api/clients/sandbox/manifest.h"

#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "grpc-api/clients/common/copy/tree-path.h"

enum {
    /* About two million files. */
    LISTING_LIMIT_BYTES = 512 * 1024 * 1024,
    ITEM_OVERHEAD_BYTES = 200,
};

struct Manifest {
    GHashTable *items;
    size_t listing_bytes;
    uint64_t room_bytes;
    Spool *spool;
    const Manifest *known;

    /* The file whose content is arriving, if any. */
    Item *file;
    const Item *known_file;
    GChecksum *hash;
};

bool items_match(const Item *one, const Item *other)
{
    if (!one || !other)
        return one == other;
    return one->type == other->type && one->mode == other->mode &&
           g_strcmp0(one->content, other->content) == 0;
}

static void item_free(void *item)
{
    g_free(((Item *)item)->content);
    g_free(item);
}

Manifest *manifest_new(uint64_t limit_bytes, Spool *spool, const Manifest *known)
{
    Manifest *manifest = g_new(Manifest, 1);
    *manifest = (Manifest){
        .items = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, item_free),
        .room_bytes = limit_bytes,
        .spool = spool,
        .known = known,
        .hash = g_checksum_new(CONTENT_HASH),
    };
    return manifest;
}

void manifest_free(Manifest *manifest)
{
    g_hash_table_unref(manifest->items);
    g_checksum_free(manifest->hash);
    g_free(manifest);
}

Item *manifest_find(const Manifest *manifest, const char *path)
{
    return g_hash_table_lookup(manifest->items, path);
}

const char **manifest_paths(const Manifest *manifest)
{
    return (const char **)g_hash_table_get_keys_as_array(manifest->items, NULL);
}

/* If the file turns out to be unchanged, the next file overwrites its content in the spool. */
void manifest_finish(Manifest *manifest)
{
    Item *file = g_steal_pointer(&manifest->file);
    if (!file)
        return;
    file->content = g_strdup(g_checksum_get_string(manifest->hash));
    g_checksum_reset(manifest->hash);
    file->is_spooled = manifest->spool && !items_match(file, manifest->known_file);
    if (file->is_spooled) {
        file->spool_offset = manifest->spool->size_bytes;
        manifest->spool->size_bytes += file->size_bytes;
    }
}

static bool data_add(Manifest *manifest, ProtobufCBinaryData data, GError **error)
{
    Item *file = manifest->file;
    if (!file)
        return fail(error, TINE_ERROR_INVALID, "the guest sent data that belongs to no file");
    if (data.len > manifest->room_bytes)
        return fail(error, TINE_ERROR_EXHAUSTED,
                    "its files are longer than the VM's disk and memory, as sparse ones can be");
    const Spool *spool = manifest->spool;
    if (spool &&
        !file_write_at(spool->fd, data.data, data.len, spool->size_bytes + file->size_bytes))
        return fail_errno(error, "cannot keep the changed files");
    g_checksum_update(manifest->hash, data.data, (gssize)data.len);
    manifest->room_bytes -= data.len;
    file->size_bytes += data.len;
    return true;
}

static bool has_place_for(const Manifest *manifest, const char *path)
{
    const char *slash = strrchr(path, '/');
    g_autofree char *parent = g_strndup(path, slash ? (size_t)(slash - path) : 0);
    return !manifest_find(manifest, path) &&
           (!*path || item_is_folder(manifest_find(manifest, parent)));
}

/* False if the entry makes no sense. */
static bool item_fill(Item *item, const Manifest *manifest, const Tine__V1__FileInfo *entry)
{
    g_autofree char *target = bytes_to_string(entry->link_target);
    const Item *original = target ? manifest_find(manifest, target) : NULL;
    *item = (Item){
        .type = entry->type,
        .mode = entry->mode & ACCESSPERMS,
        .modified_unix_s = entry->modified_unix_s,
        .modified_ns = entry->modified_ns,
    };
    switch (entry->type) {
    case TINE__V1__FILE_TYPE__FILE_TYPE_FILE:
    case TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY:
    case TINE__V1__FILE_TYPE__FILE_TYPE_FIFO:
        return true;
    case TINE__V1__FILE_TYPE__FILE_TYPE_SYMLINK:
        item->mode = 0;
        item->content = g_steal_pointer(&target);
        return item->content != NULL;
    case TINE__V1__FILE_TYPE__FILE_TYPE_HARD_LINK:
        if (!original || item_is_folder(original))
            return false;
        *item = *original;
        item->content = g_strdup(original->content);
        return true;
    default:
        return false;
    }
}

static bool entry_add(Manifest *manifest, const Tine__V1__FileInfo *entry, GError **error)
{
    manifest_finish(manifest);
    g_autofree char *path = tree_path_read(entry->path, error);
    if (!path || entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_OTHER)
        return path != NULL;
    Item filled;
    if (!has_place_for(manifest, path) || !item_fill(&filled, manifest, entry))
        return fail(error, TINE_ERROR_INVALID, "the guest sent '%s', which does not fit its tree",
                    path);

    Item *item = g_memdup2(&filled, sizeof filled);
    if (entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_FILE) {
        manifest->file = item;
        manifest->known_file = manifest->known ? manifest_find(manifest->known, path) : NULL;
    }
    manifest->listing_bytes += ITEM_OVERHEAD_BYTES + strlen(path) + strlen(item->content ?: "");
    g_hash_table_insert(manifest->items, g_steal_pointer(&path), item);
    return manifest->listing_bytes <= LISTING_LIMIT_BYTES ||
           fail(error, TINE_ERROR_EXHAUSTED, "it has too many files to compare");
}

bool manifest_add(const Tine__V1__TreePart *part, void *manifest, GError **error)
{
    if (part->part_case == TINE__V1__TREE_PART__PART_ENTRY)
        return entry_add(manifest, part->entry, error);
    return part->part_case != TINE__V1__TREE_PART__PART_DATA ||
           data_add(manifest, part->data, error);
}

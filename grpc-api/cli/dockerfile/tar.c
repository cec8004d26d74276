#include "grpc-api/cli/dockerfile/tar.h"

#include <stdio.h>
#include <tar.h>

enum {
    BLOCK_BYTES = 512,
    BATCH_BYTES = 128 * 1024,
    /* Entries whose content is a path of the next one. */
    LONG_NAME_TYPE = 'L',
    LONG_TARGET_TYPE = 'K',
};

typedef struct {
    char name[100], mode[8], uid[8], gid[8], size[12], modified[12], checksum[8];
    char type;
    char target[100], magic[8], unused[247];
} Header;

G_STATIC_ASSERT(sizeof(Header) == BLOCK_BYTES);

typedef struct {
    Upload *call;
    const char *top;
    GByteArray *batch;
    uint64_t size_bytes;
    char *path;             /* of the latest entry */
    uint64_t missing_bytes; /* of its content */
} Tar;

static void append(Tar *tar, const void *data, size_t size)
{
    g_byte_array_append(tar->batch, data, (guint)size);
    tar->size_bytes += size;
}

static void append_block(Tar *tar, const Header *header)
{
    static const char zeros[BLOCK_BYTES];
    append(tar, zeros, -tar->size_bytes % BLOCK_BYTES);
    append(tar, header, sizeof *header);
}

/* Octal where that fits, and otherwise binary after a marker. */
static void put_number(char *field, size_t width, uint64_t number)
{
    bool fits = number >> (3 * (width - 1)) == 0;
    for (size_t i = width - fits; i-- > 0; number >>= fits ? 3 : 8)
        field[i] = (char)(fits ? '0' + (number & 7) : number & 0xff);
    if (!fits)
        field[0] = (char)0x80;
}

static void append_header(Tar *tar, Header *header, uint64_t size_bytes)
{
    put_number(header->size, sizeof header->size, size_bytes);
    memcpy(header->magic, "ustar  ", sizeof header->magic);
    memset(header->checksum, ' ', sizeof header->checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof *header; i++)
        sum += ((const uint8_t *)header)[i];
    snprintf(header->checksum, sizeof header->checksum, "%06o", sum);
    append_block(tar, header);
}

static void put_path(Tar *tar, char field[100], char long_type, ProtobufCBinaryData path)
{
    memcpy(field, path.data, MIN(path.len, 100));
    if (path.len < 100)
        return;
    append_header(tar, &(Header){.name = "././@LongLink", .type = long_type}, path.len + 1);
    append(tar, path.data, path.len);
    append(tar, "", 1);
}

static void append_entry(Tar *tar, const Tine__V1__FileInfo *entry)
{
    static const char types[] = {
        [TINE__V1__FILE_TYPE__FILE_TYPE_FILE] = REGTYPE,
        [TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY] = DIRTYPE,
        [TINE__V1__FILE_TYPE__FILE_TYPE_SYMLINK] = SYMTYPE,
        [TINE__V1__FILE_TYPE__FILE_TYPE_HARD_LINK] = LNKTYPE,
        [TINE__V1__FILE_TYPE__FILE_TYPE_FIFO] = FIFOTYPE,
    };
    if (entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_OTHER || entry->path.len == 0)
        return;
    Header header = {.type = types[entry->type]};
    put_path(tar, header.target, LONG_TARGET_TYPE, entry->link_target);
    put_path(tar, header.name, LONG_NAME_TYPE, entry->path);
    put_number(header.mode, sizeof header.mode, entry->mode);
    put_number(header.modified, sizeof header.modified, MAX(entry->modified_unix_s, 0));
    append_header(tar, &header, entry->size_bytes);
    g_free(tar->path);
    tar->path = g_strndup((const char *)entry->path.data, entry->path.len);
    tar->missing_bytes = entry->size_bytes;
}

static bool flush(Tar *tar, GError **error)
{
    bool sent = upload_write(tar->call, tar->batch->data, tar->batch->len, error);
    g_byte_array_set_size(tar->batch, 0);
    return sent;
}

static bool fail_changed(const Tar *tar, GError **error)
{
    return fail(error, TINE_ERROR_FAILED, "%s/%s changed its size while it was read", tar->top,
                tar->path);
}

static bool take_part(const Tine__V1__TreePart *part, void *data, GError **error)
{
    Tar *tar = data;
    if (part->part_case == TINE__V1__TREE_PART__PART_ENTRY) {
        if (tar->missing_bytes > 0)
            return fail_changed(tar, error);
        append_entry(tar, part->entry);
    } else {
        if (part->data.len > tar->missing_bytes)
            return fail_changed(tar, error);
        append(tar, part->data.data, part->data.len);
        tar->missing_bytes -= part->data.len;
    }
    return tar->batch->len < BATCH_BYTES || flush(tar, error);
}

static bool finish(Tar *tar, GError **error)
{
    if (tar->missing_bytes > 0)
        return fail_changed(tar, error);
    append_block(tar, &(Header){0});
    append_block(tar, &(Header){0});
    return flush(tar, error);
}

bool tar_send_folder(Upload *call, const char *path, const TreeFilter *filter, GError **error)
{
    g_autoptr(GByteArray) batch = g_byte_array_new();
    Tar tar = {.call = call, .top = path, .batch = batch};
    bool sent = tree_walk_filtered(path, filter, take_part, &tar, error) && finish(&tar, error);
    g_free(tar.path);
    return sent;
}

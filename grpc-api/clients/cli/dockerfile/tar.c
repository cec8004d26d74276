#include "grpc-api/clients/cli/dockerfile/tar.h"

#include <fcntl.h>
#include <stdio.h>
#include <tar.h>

#include "cow-store/base/scope.h"
#include "guest-agent/inode/attributes.h"

enum {
    BLOCK_BYTES = 512,
    BATCH_BYTES = 128 * 1024,
    /* Entries whose content is a path of the next one. */
    LONG_NAME_TYPE = 'L',
    LONG_TARGET_TYPE = 'K',
    /* One whose content is records about the next one, as in pax. */
    RECORDS_TYPE = 'x',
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
    AttributeReader *attributes;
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

/* In libarchive's form, which can hold any name. A record's length counts its own digits. */
static void record_add(GString *records, const AttributeReader *attribute)
{
    enum {
        LENGTH_DIGITS = 6
    };
    g_autofree char *name = g_uri_escape_string(attribute->name, NULL, false);
    g_autofree char *value =
        g_base64_encode((const guchar *)attribute->value, attribute->value_size);
    g_autofree char *rest = g_strdup_printf(" LIBARCHIVE.xattr.%s=%s\n", name, value);
    g_string_append_printf(records, "%0*zu%s", LENGTH_DIGITS, LENGTH_DIGITS + strlen(rest), rest);
}

/* They go before the latest entry's header, and a walk would give them only after its content.
 * ACLs and labels are left out, since they name the host's users and policy. */
static bool append_attributes(Tar *tar, GError **error)
{
    g_autofree char *path = g_build_filename(tar->top, tar->path, NULL);
    g_autoptr(GString) records = g_string_new(NULL);
    AttributeReader *found = tar->attributes;
    auto_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    bool listed = fd >= 0 && attribute_reader_begin(found, fd);
    while (listed && attribute_reader_next(found))
        if (g_str_has_prefix(found->name, "user.") ||
            g_str_equal(found->name, ATTRIBUTE_CAPABILITY))
            record_add(records, found);
    if (errno != 0)
        return fail_errno(error, "cannot read the extended attributes of %s", path);
    if (records->len > 0) {
        append_header(tar, &(Header){.name = "././@PaxHeader", .type = RECORDS_TYPE}, records->len);
        append(tar, records->str, records->len);
    }
    return true;
}

static bool append_entry(Tar *tar, const Tine__V1__FileInfo *entry, GError **error)
{
    static const char types[] = {
        [TINE__V1__FILE_TYPE__FILE_TYPE_FILE] = REGTYPE,
        [TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY] = DIRTYPE,
        [TINE__V1__FILE_TYPE__FILE_TYPE_SYMLINK] = SYMTYPE,
        [TINE__V1__FILE_TYPE__FILE_TYPE_HARD_LINK] = LNKTYPE,
        [TINE__V1__FILE_TYPE__FILE_TYPE_FIFO] = FIFOTYPE,
    };
    if (entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_OTHER || entry->path.len == 0)
        return true;
    Header header = {.type = types[entry->type]};
    g_free(tar->path);
    tar->path = g_strndup((const char *)entry->path.data, entry->path.len);
    if ((header.type == REGTYPE || header.type == DIRTYPE) && !append_attributes(tar, error))
        return false;
    put_path(tar, header.target, LONG_TARGET_TYPE, entry->link_target);
    put_path(tar, header.name, LONG_NAME_TYPE, entry->path);
    put_number(header.mode, sizeof header.mode, entry->mode);
    put_number(header.modified, sizeof header.modified, MAX(entry->modified_unix_s, 0));
    append_header(tar, &header, entry->size_bytes);
    tar->missing_bytes = entry->size_bytes;
    return true;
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
        if (!append_entry(tar, part->entry, error))
            return false;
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
    g_autofree AttributeReader *attributes = g_new(AttributeReader, 1);
    Tar tar = {.call = call, .top = path, .batch = batch, .attributes = attributes};
    bool sent = tree_walk_filtered(path, filter, take_part, &tar, error) && finish(&tar, error);
    g_free(tar.path);
    return sent;
}

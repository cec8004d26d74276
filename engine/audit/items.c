#include "engine/audit/items.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/audit/event.h"

enum {
    /* As in SLIP. */
    DELIMITER = 0xc0,
    ESCAPE = 0xdb,
    ESCAPED_DELIMITER = 0xdc,
    ESCAPED_ESCAPE = 0xdd,

    CHECKSUM_BYTES = 4,
    ITEM_BYTES_MAX = 1024 * 1024,
    READ_BYTES = 16 * 1024,
};

static uint32_t checksum(const uint8_t *bytes, size_t size)
{
    return GUINT32_TO_LE((uint32_t)crc32_z(0, bytes, size));
}

size_t item_encode(ByteQueue *queue, const ProtobufCMessage *content)
{
    Audit__Item item = AUDIT__ITEM__INIT;
    item.kind_case = oneof_set(&item.base, content);
    g_autofree uint8_t *plain = g_malloc(audit__item__get_packed_size(&item) + CHECKSUM_BYTES);
    size_t size = audit__item__pack(&item, plain);
    uint32_t sum = checksum(plain, size);
    memcpy(plain + size, &sum, CHECKSUM_BYTES);
    size += CHECKSUM_BYTES;

    size_t framed_size = size + 2;
    for (size_t i = 0; i < size; i++)
        framed_size += plain[i] == DELIMITER || plain[i] == ESCAPE;
    if (!queue)
        return framed_size;

    uint8_t *out = byte_queue_extend(queue, framed_size);
    *out++ = DELIMITER;
    for (size_t i = 0; i < size; i++) {
        if (plain[i] == DELIMITER || plain[i] == ESCAPE) {
            *out++ = ESCAPE;
            *out++ = plain[i] == ESCAPE ? ESCAPED_ESCAPE : ESCAPED_DELIMITER;
        } else {
            *out++ = plain[i];
        }
    }
    *out = DELIMITER;
    return framed_size;
}

void item_free(Audit__Item *item)
{
    audit__item__free_unpacked(item, NULL);
}

/* Overwrites `bytes`, which lay between two delimiters. */
static Audit__Item *item_decode(uint8_t *bytes, size_t framed_size)
{
    size_t size = 0;
    for (size_t i = 0; i < framed_size; i++) {
        if (bytes[i] != ESCAPE)
            bytes[size++] = bytes[i];
        else if (++i < framed_size && (bytes[i] == ESCAPED_ESCAPE || bytes[i] == ESCAPED_DELIMITER))
            bytes[size++] = bytes[i] == ESCAPED_ESCAPE ? ESCAPE : DELIMITER;
        else
            return NULL;
    }
    if (size <= CHECKSUM_BYTES)
        return NULL;
    size -= CHECKSUM_BYTES;
    uint32_t sum = checksum(bytes, size);
    return memcmp(bytes + size, &sum, sizeof sum) == 0 ? audit__item__unpack(NULL, size, bytes)
                                                       : NULL;
}

struct ItemReader {
    char *path;
    int fd;
    uint64_t offset;
    uint64_t end;
    ByteQueue input;
};

ItemReader *item_reader_open(const char *path, uint64_t start, uint64_t end, GError **error)
{
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0) {
        fail_errno(error, "cannot read %s", path);
        return NULL;
    }
    ItemReader *reader = g_new(ItemReader, 1);
    *reader = (ItemReader){
        .path = g_strdup(path),
        .fd = g_steal_fd(&fd),
        .offset = start,
        .end = MIN(end, (uint64_t)status.st_size),
    };
    return reader;
}

void item_reader_close(ItemReader *reader)
{
    fd_clear(&reader->fd);
    byte_queue_clear(&reader->input);
    g_free(reader->path);
    g_free(reader);
}

uint64_t item_reader_end(const ItemReader *reader)
{
    return reader->end;
}

static bool item_reader_fill(ItemReader *reader, GError **error)
{
    size_t size = MIN(reader->end - reader->offset, READ_BYTES);
    if (!file_read_at(reader->fd, byte_queue_extend(&reader->input, size), size, reader->offset))
        return fail_errno(error, "cannot read %s", reader->path);
    reader->offset += size;
    return true;
}

bool item_reader_next(ItemReader *reader, Audit__Item **item, uint64_t *damaged_bytes,
                      GError **error)
{
    ByteQueue *input = &reader->input;
    for (*item = NULL; !*item;) {
        uint8_t *front = input->size > 0 ? (uint8_t *)byte_queue_front(input) : NULL;
        const uint8_t *delimiter = front ? memchr(front, DELIMITER, input->size) : NULL;
        if (front && (delimiter || input->size > ITEM_BYTES_MAX)) {
            size_t size = delimiter ? (size_t)(delimiter - front) : input->size;
            *item = item_decode(front, size);
            *damaged_bytes += *item ? 0 : size;
            byte_queue_drop(input, size + (delimiter != NULL));
        } else if (reader->offset >= reader->end) {
            break;
        } else if (!item_reader_fill(reader, error)) {
            return false;
        }
    }
    return true;
}

Audit__Item *item_read_header(const char *path, GError **error)
{
    g_autoptr(ItemReader) reader = item_reader_open(path, 0, READ_BYTES, error);
    g_autoptr(Audit__Item) item = NULL;
    uint64_t damaged_bytes = 0;
    if (!reader || !item_reader_next(reader, &item, &damaged_bytes, error))
        return NULL;
    if (!item || item->kind_case != AUDIT__ITEM__KIND_HEADER)
        fail(error, TINE_ERROR_DAMAGED, "the beginning of %s is damaged", path);
    else if (item->header->version != ITEM_FORMAT_VERSION)
        fail(error, TINE_ERROR_UNSUPPORTED, "%s has format %u, and this release reads format %d",
             path, item->header->version, ITEM_FORMAT_VERSION);
    else
        return g_steal_pointer(&item);
    return NULL;
}

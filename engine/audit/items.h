/* The framing of audit files: a run of Items, each delimited and with a checksum. A reader finds
 * the next item from any offset, so a torn or damaged one costs only itself, and a file never needs
 * to be repaired. No content can pass for a delimiter. */
#pragma once

#include "cow-store/base/error.h"
#include "engine/audit/items.pb-c.h"
#include "engine/host/io/byte-queue.h"

enum {
    ITEM_FORMAT_VERSION = 1,
};

/* Adds a Header, Event, Running or Packet to `queue`, and returns the bytes that it takes. With a
 * NULL queue it only measures. */
size_t item_encode(ByteQueue *queue, const ProtobufCMessage *content);

void item_free(Audit__Item *item);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Audit__Item, item_free)

/* Its calls block. */
typedef struct ItemReader ItemReader;

/* Reads from the offset `start` up to `end`, or to the file's present end if that comes first. */
ItemReader *item_reader_open(const char *path, uint64_t start, uint64_t end, GError **error);
void item_reader_close(ItemReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ItemReader, item_reader_close)

/* Where reading will stop. */
uint64_t item_reader_end(const ItemReader *reader);

/* `*item` is NULL at the end. `*damaged_bytes` grows by what was passed over on the way, which does
 * not include an unfinished last item: that may still be being written. */
bool item_reader_next(ItemReader *reader, Audit__Item **item, uint64_t *damaged_bytes,
                      GError **error);

/* The first item of a trail. Fails with TINE_ERROR_DAMAGED unless it is a header, and with
 * TINE_ERROR_UNSUPPORTED for another version. */
Audit__Item *item_read_header(const char *path, GError **error);

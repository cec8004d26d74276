/* Where a message's content ends. No I/O. */
#pragma once

#include <libsoup/soup.h>
#include <stdbool.h>

#include "engine/host/io/byte-queue.h"

typedef enum {
    PARSE_INCOMPLETE,
    PARSE_DONE,
    PARSE_MALFORMED,
} ParseStatus;

typedef struct {
    SoupEncoding encoding; /* NONE, CONTENT_LENGTH, CHUNKED or EOF */
    uint64_t left;         /* of the content, or of this chunk */
    enum {
        LINE_CHUNK_SIZE,
        LINE_CHUNK_END,
        LINE_TRAILER,
    } next_line;
} Body;

/* Takes the fields that frame a body out of `fields`. With none of them, it has the encoding
 * `otherwise`. False if two parties might read them differently. */
bool body_take_framing(Body *body, SoupMessageHeaders *fields, SoupEncoding otherwise);

/* Puts them back, before any of the body is read. */
void body_put_framing(const Body *body, SoupMessageHeaders *fields);

/* Moves content from `wire` to `content`. Trailers and the extensions of chunks are dropped. */
ParseStatus body_read(Body *body, ByteQueue *wire, ByteQueue *content);

/* Moves all of `content` to `wire`, and ends the body if that is the `last`. */
void body_write(const Body *body, ByteQueue *content, ByteQueue *wire, bool last);

/* Moves up to `limit` bytes, and returns how many. */
size_t bytes_move(ByteQueue *from, ByteQueue *to, uint64_t limit);

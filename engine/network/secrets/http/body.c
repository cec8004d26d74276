/* Framing is never passed on as it came, but written afresh. So the server finds each request where
 * the engine did, and a guest cannot have a head with a secret in it taken for a body. */
#include "engine/network/secrets/http/body.h"

#include <string.h>

enum {
    LINE_BYTES_MAX = 8 * 1024,
};

size_t bytes_move(ByteQueue *from, ByteQueue *to, uint64_t limit)
{
    size_t size = MIN(from->size, limit);
    if (size > 0) {
        byte_queue_append(to, byte_queue_front(from), size);
        byte_queue_drop(from, size);
    }
    return size;
}

bool body_take_framing(Body *body, SoupMessageHeaders *fields, SoupEncoding otherwise)
{
    const char *coding = soup_message_headers_get_list(fields, "Transfer-Encoding");
    const char *length = soup_message_headers_get_list(fields, "Content-Length");
    *body = (Body){.encoding = otherwise};
    bool plain = true;
    if (coding) {
        body->encoding = SOUP_ENCODING_CHUNKED;
        plain = !length && g_ascii_strcasecmp(coding, "chunked") == 0;
    } else if (length) {
        body->encoding = SOUP_ENCODING_CONTENT_LENGTH;
        plain = g_ascii_string_to_unsigned(length, 10, 0, INT64_MAX, &body->left, NULL);
    }
    soup_message_headers_remove(fields, "Transfer-Encoding");
    soup_message_headers_remove(fields, "Content-Length");
    return plain;
}

void body_put_framing(const Body *body, SoupMessageHeaders *fields)
{
    if (body->encoding == SOUP_ENCODING_CHUNKED)
        soup_message_headers_replace(fields, "Transfer-Encoding", "chunked");
    else if (body->encoding == SOUP_ENCODING_CONTENT_LENGTH)
        soup_message_headers_set_content_length(fields, (goffset)body->left);
}

static ParseStatus chunk_line_read(Body *body, char *line)
{
    if (body->next_line == LINE_TRAILER)
        return *line ? PARSE_INCOMPLETE : PARSE_DONE;
    if (body->next_line == LINE_CHUNK_END) {
        body->next_line = LINE_CHUNK_SIZE;
        return *line ? PARSE_MALFORMED : PARSE_INCOMPLETE;
    }
    line[strcspn(line, "; \t")] = '\0';
    if (!g_ascii_string_to_unsigned(line, 16, 0, INT64_MAX, &body->left, NULL))
        return PARSE_MALFORMED;
    body->next_line = body->left > 0 ? LINE_CHUNK_END : LINE_TRAILER;
    return PARSE_INCOMPLETE;
}

static ParseStatus chunks_read(Body *body, ByteQueue *wire, ByteQueue *content)
{
    ParseStatus parsed = PARSE_INCOMPLETE;
    while (parsed == PARSE_INCOMPLETE) {
        body->left -= bytes_move(wire, content, body->left);
        if (wire->size == 0)
            break;
        const char *start = (const char *)byte_queue_front(wire);
        const char *end = memchr(start, '\n', MIN(wire->size, LINE_BYTES_MAX));
        if (!end)
            return wire->size < LINE_BYTES_MAX ? PARSE_INCOMPLETE : PARSE_MALFORMED;
        g_autofree char *line = g_strchomp(g_strndup(start, (size_t)(end - start)));
        byte_queue_drop(wire, (size_t)(end - start) + 1);
        parsed = chunk_line_read(body, line);
    }
    return parsed;
}

ParseStatus body_read(Body *body, ByteQueue *wire, ByteQueue *content)
{
    if (body->encoding == SOUP_ENCODING_CHUNKED)
        return chunks_read(body, wire, content);
    if (body->encoding == SOUP_ENCODING_EOF) {
        bytes_move(wire, content, wire->size);
        return PARSE_INCOMPLETE;
    }
    body->left -= bytes_move(wire, content, body->left);
    return body->left > 0 ? PARSE_INCOMPLETE : PARSE_DONE;
}

static void chunk_write(ByteQueue *content, ByteQueue *wire)
{
    char line[sizeof "ffffffffffffffff\r\n"];
    byte_queue_append(wire, line, (size_t)g_snprintf(line, sizeof line, "%zx\r\n", content->size));
    bytes_move(content, wire, content->size);
    byte_queue_append(wire, "\r\n", 2);
}

void body_write(const Body *body, ByteQueue *content, ByteQueue *wire, bool last)
{
    if (body->encoding != SOUP_ENCODING_CHUNKED) {
        bytes_move(content, wire, content->size);
        return;
    }
    if (content->size > 0)
        chunk_write(content, wire);
    if (last)
        chunk_write(content, wire);
}

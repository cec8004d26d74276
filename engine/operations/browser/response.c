#include "engine/operations/browser/response.h"

#include <libsoup/soup.h>

enum {
    HEAD_BYTES_MAX = 16 * 1024,
};

bool response_head_take(ByteQueue *input, ResponseHead *head, GError **error)
{
    if (input->size == 0)
        return true;
    const char *text = (const char *)byte_queue_front(input);
    const char *blank = memmem(text, MIN(input->size, HEAD_BYTES_MAX), "\r\n\r\n", 4);
    if (!blank && input->size < HEAD_BYTES_MAX)
        return true;

    g_autoptr(SoupMessageHeaders) headers = soup_message_headers_new(SOUP_MESSAGE_HEADERS_RESPONSE);
    /* libsoup has read out of bounds at a NUL, and at a line break before the status. */
    if (!blank || text[0] != 'H' || memchr(text, '\0', blank - text) ||
        !soup_headers_parse_response(text, (int)(blank + 2 - text), headers, NULL, &head->status,
                                     NULL))
        return fail(error, TINE_ERROR_WRONG_STATE, "what answers on its port 9222 is no browser");
    head->body_bytes = soup_message_headers_get_content_length(headers);
    byte_queue_drop(input, blank + 4 - text);
    return true;
}

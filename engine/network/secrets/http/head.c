#include "engine/network/secrets/http/head.h"

#include <string.h>

void head_clear(Head *head)
{
    g_clear_pointer(&head->fields, soup_message_headers_unref);
    g_free(head->method);
    g_free(head->target);
    g_free(head->reason);
    *head = (Head){0};
}

ParseStatus head_recognise(const ByteQueue *wire)
{
    static GRegex *request_line;
    if (g_once_init_enter(&request_line))
        g_once_init_leave(&request_line,
                          g_regex_new("[A-Za-z_-]++ [^\\x00-\\x20\\x7f]++ HTTP/1\\.[01]\\r?\\n",
                                      G_REGEX_RAW | G_REGEX_ANCHORED, 0, NULL));
    if (wire->size == 0)
        return PARSE_INCOMPLETE;
    g_autoptr(GMatchInfo) match = NULL;
    if (g_regex_match_full(request_line, (const char *)byte_queue_front(wire), (gssize)wire->size,
                           0, G_REGEX_MATCH_PARTIAL_HARD, &match, NULL))
        return PARSE_DONE;
    bool may_be = g_match_info_is_partial_match(match) && wire->size < HEAD_BYTES_MAX;
    return may_be ? PARSE_INCOMPLETE : PARSE_MALFORMED;
}

/* Up to and with the first empty line, or 0. */
static size_t head_measure(const char *text, size_t size)
{
    for (size_t i = 2; i < size; i++)
        if (text[i] == '\n' &&
            (text[i - 1] == '\n' || (text[i - 1] == '\r' && text[i - 2] == '\n')))
            return i + 1;
    return 0;
}

static bool has_two_hosts(const char *text)
{
    const char *first = strcasestr(text, "\nHost:");
    return first && strcasestr(first + 1, "\nHost:");
}

ParseStatus head_read(Head *head, SoupMessageHeadersType type, ByteQueue *wire)
{
    while (wire->size > 0 && g_ascii_isspace(*byte_queue_front(wire)))
        byte_queue_drop(wire, 1);
    const char *start = (const char *)byte_queue_front(wire);
    size_t size = head_measure(start, MIN(wire->size, HEAD_BYTES_MAX));
    if (size == 0)
        return wire->size < HEAD_BYTES_MAX ? PARSE_INCOMPLETE : PARSE_MALFORMED;

    /* libsoup is lenient with a NUL, and with what a first line holds. */
    bool is_request = type == SOUP_MESSAGE_HEADERS_REQUEST;
    if (memchr(start, '\0', size) || (is_request && head_recognise(wire) != PARSE_DONE))
        return PARSE_MALFORMED;
    g_autofree char *text = g_strndup(start, size);
    /* Versions of libsoup differ on a second Host field, as servers do. */
    if (is_request && has_two_hosts(text))
        return PARSE_MALFORMED;
    byte_queue_drop(wire, size);

    head_clear(head);
    head->fields = soup_message_headers_new(type);
    bool parsed = is_request
                      ? soup_headers_parse_request(text, (int)size, head->fields, &head->method,
                                                   &head->target, &head->version) == SOUP_STATUS_OK
                      : soup_headers_parse_response(text, (int)size, head->fields, &head->version,
                                                    &head->status, &head->reason);
    return parsed ? PARSE_DONE : PARSE_MALFORMED;
}

static void field_write(const char *name, const char *value, void *text)
{
    g_string_append_printf(text, "%s: %s\r\n", name, value);
}

void head_write(const Head *head, ByteQueue *wire)
{
    const char *version = head->version == SOUP_HTTP_1_0 ? "HTTP/1.0" : "HTTP/1.1";
    g_autoptr(GString) text = g_string_new(NULL);
    if (head->method)
        g_string_printf(text, "%s %s %s\r\n", head->method, head->target, version);
    else
        g_string_printf(text, "%s %u %s\r\n", version, head->status, head->reason);
    soup_message_headers_foreach(head->fields, field_write, text);
    g_string_append(text, "\r\n");
    byte_queue_append(wire, text->str, text->len);
}

/* What follows `host` and its port at the start of `text`, or NULL. It knows only the plainest
 * spelling, since servers differ on what the others mean. */
static const char *authority_skip(const char *text, const char *host)
{
    g_autofree char *spelled = strchr(host, ':') ? g_strdup_printf("[%s]", host) : g_strdup(host);
    if (g_ascii_strncasecmp(text, spelled, strlen(spelled)) != 0)
        return NULL;
    text += strlen(spelled);
    text += *text == '.';
    return *text == ':' ? text + 1 + strspn(text + 1, G_CSET_DIGITS) : text;
}

static bool target_addresses(const char *target, const char *host)
{
    if (*target == '/' || g_str_equal(target, "*"))
        return true;
    if (!g_str_has_prefix(target, "http://") && !g_str_has_prefix(target, "https://"))
        return false;
    const char *rest = authority_skip(strchr(target, '/') + 2, host);
    return rest && (!*rest || *rest == '/');
}

bool head_addresses(const Head *request, const char *host)
{
    const char *named = soup_message_headers_get_list(request->fields, "Host");
    const char *rest = named ? authority_skip(named, host) : NULL;
    return rest && !*rest && target_addresses(request->target, host);
}

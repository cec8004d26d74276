#include "engine/network/secrets/http/request.h"

#include <string.h>

#define BASIC "Basic "

enum {
    /* Of one secret. It bounds how much a head, and the mask of its response, can grow. */
    USES_MAX = 16,
};

static bool text_substitute(GString *text, GArray *secrets)
{
    bool changed = false;
    for (unsigned i = 0; i < secrets->len; i++) {
        Secret *secret = &g_array_index(secrets, Secret, i);
        if (secret->uses > USES_MAX)
            continue;
        unsigned uses = g_string_replace(text, secret->placeholder, secret->value, USES_MAX + 1);
        secret->uses += uses;
        changed |= uses > 0;
    }
    return changed;
}

static void basic_substitute(GString *field, GArray *secrets, Mask *mask)
{
    const char *digits = field->str + strlen(BASIC);
    digits += strspn(digits, " ");
    size_t size;
    g_autofree guchar *decoded = g_base64_decode(digits, &size);
    g_autoptr(GString) credentials = g_string_new_len((const char *)decoded, (gssize)size);
    if (!text_substitute(credentials, secrets))
        return;
    g_autofree char *encoded = g_base64_encode((const guchar *)credentials->str, credentials->len);
    mask_add(mask, encoded, digits);
    g_string_truncate(field, strlen(BASIC));
    g_string_append(field, encoded);
}

static void fields_substitute(Head *request, GArray *secrets, Mask *mask)
{
    g_autoptr(SoupMessageHeaders) original = request->fields;
    request->fields = soup_message_headers_new(SOUP_MESSAGE_HEADERS_REQUEST);
    SoupMessageHeadersIter fields;
    soup_message_headers_iter_init(&fields, original);
    for (const char *name, *value; soup_message_headers_iter_next(&fields, &name, &value);) {
        g_autoptr(GString) field = g_string_new(value);
        if (!text_substitute(field, secrets) &&
            g_ascii_strncasecmp(value, BASIC, strlen(BASIC)) == 0)
            basic_substitute(field, secrets, mask);
        soup_message_headers_append(request->fields, name, field->str);
    }
}

/* A value cannot be found in what is compressed, or in HTTP/2. */
static void fields_ask_for_plain_text(SoupMessageHeaders *fields)
{
    if (soup_message_headers_get_list(fields, "Accept-Encoding"))
        soup_message_headers_replace(fields, "Accept-Encoding", "identity");
    soup_message_headers_remove(fields, "TE");
    soup_message_headers_remove(fields, "Sec-WebSocket-Extensions");
    if (soup_message_headers_header_contains(fields, "Upgrade", "h2c")) {
        soup_message_headers_remove(fields, "Upgrade");
        soup_message_headers_remove(fields, "HTTP2-Settings");
        soup_message_headers_remove(fields, "Connection");
    }
}

Rewriting request_rewrite(Head *request, const char *host, GArray *secrets, Mask *mask)
{
    fields_ask_for_plain_text(request->fields);
    if (head_addresses(request, host))
        fields_substitute(request, secrets, mask);

    bool used = false;
    for (unsigned i = 0; i < secrets->len; i++) {
        const Secret *secret = &g_array_index(secrets, Secret, i);
        mask_add_encodings(mask, secret->value, secret->placeholder);
        if (secret->uses > USES_MAX)
            return REWRITING_EXCESSIVE;
        used |= secret->uses > 0;
    }
    if (!used)
        return REWRITING_WITHOUT_SECRET;
    /* An echo could be fetched in parts too small to recognise. */
    soup_message_headers_remove(request->fields, "Range");
    soup_message_headers_remove(request->fields, "Request-Range");
    return REWRITING_WITH_SECRET;
}

const char *request_address_to_proxy(Head *request, const Body *body, const char *authority,
                                     const char *credentials, Mask *mask)
{
    /* TRACE would echo the credentials. */
    if (request->target[0] != '/' || g_ascii_strcasecmp(request->method, "CONNECT") == 0 ||
        g_ascii_strcasecmp(request->method, "TRACE") == 0)
        return "tine: the host's proxy is sent no CONNECT or TRACE, and only requests for a path\n";
    /* A proxy might read such a body as further requests, to any server. */
    if (request->version == SOUP_HTTP_1_0 && body->encoding == SOUP_ENCODING_CHUNKED)
        return "tine: the length of the request is ambiguous\n";

    g_autofree char *path = request->target;
    request->target = g_strconcat("http://", authority, path, NULL);
    soup_message_headers_replace(request->fields, "Host", authority);
    soup_message_headers_remove(request->fields, "Upgrade");
    soup_message_headers_remove(request->fields, "Proxy-Authorization");
    if (credentials) {
        g_autofree char *field = g_strconcat(BASIC, credentials, NULL);
        soup_message_headers_append(request->fields, "Proxy-Authorization", field);
        soup_message_headers_replace(request->fields, "Connection", "close");
        mask_add_encodings(mask, credentials, "hidden"); /* error pages quote the request */
    }
    return NULL;
}

bool request_line_find(const ByteQueue *piece, size_t *matched)
{
    static const char protocol[] = "http/";
    const uint8_t *bytes = piece->size ? byte_queue_front(piece) : NULL;
    for (size_t i = 0; i < piece->size; i++) {
        char byte = (char)(bytes[i] >= 'A' && bytes[i] <= 'Z' ? bytes[i] - 'A' + 'a' : bytes[i]);
        bool is_in_version = *matched == strlen(protocol);
        if (is_in_version && (byte == '\r' || byte == '\n'))
            return true;
        if (!is_in_version && byte == protocol[*matched])
            ++*matched;
        else if (!is_in_version || !(g_ascii_isdigit(byte) || byte == '.' || g_ascii_isspace(byte)))
            *matched = byte == protocol[0];
    }
    return false;
}

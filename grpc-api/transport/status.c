#include "grpc-api/transport/status.h"

#include <inttypes.h>

enum {
    /* Encoded, this stays under the 8 KiB of trailers that gRPC's own clients accept. */
    TEXT_LIMIT = 2048,
    TIMEOUT_DIGITS = 8,
    TIMEOUT_LARGEST = 99999999,
    NS_PER_MS = 1000000,
};

/* The first row that matches counts, in either direction. */
static const struct {
    TineError code;
    Status status;
} meanings[] = {
    {TINE_ERROR_FAILED, STATUS_INTERNAL},
    {TINE_ERROR_INVALID, STATUS_INVALID_ARGUMENT},
    {TINE_ERROR_NOT_FOUND, STATUS_NOT_FOUND},
    {TINE_ERROR_EXISTS, STATUS_ALREADY_EXISTS},
    {TINE_ERROR_WRONG_STATE, STATUS_FAILED_PRECONDITION},
    {TINE_ERROR_DENIED, STATUS_PERMISSION_DENIED},
    {TINE_ERROR_DENIED, STATUS_UNAUTHENTICATED},
    {TINE_ERROR_EXHAUSTED, STATUS_RESOURCE_EXHAUSTED},
    {TINE_ERROR_DAMAGED, STATUS_DATA_LOSS},
    {TINE_ERROR_UNSUPPORTED, STATUS_UNIMPLEMENTED},
    {TINE_ERROR_UNAVAILABLE, STATUS_UNAVAILABLE},
    {TINE_ERROR_TIMEOUT, STATUS_DEADLINE_EXCEEDED},
    {TINE_ERROR_CANCELLED, STATUS_CANCELLED},
};

static const struct {
    char letter;
    uint64_t ns;
} units[] = {
    {'n', 1},          {'u', 1000},        {'m', NS_PER_MS},
    {'S', 1000000000}, {'M', 60000000000}, {'H', 3600000000000},
};

Status status_from_error(const GError *error)
{
    if (!error)
        return STATUS_OK;
    for (size_t i = 0; i < G_N_ELEMENTS(meanings); i++)
        if (g_error_matches(error, TINE_ERROR, (int)meanings[i].code))
            return meanings[i].status;
    return STATUS_INTERNAL;
}

static TineError status_meaning(Status status)
{
    for (size_t i = 0; i < G_N_ELEMENTS(meanings); i++)
        if (meanings[i].status == status)
            return meanings[i].code;
    return TINE_ERROR_FAILED;
}

bool status_check(Status status, const char *text, GError **error)
{
    if (status == STATUS_OK)
        return true;
    if (!*text)
        return fail(error, status_meaning(status), "the call failed with gRPC status %u", status);
    return fail(error, status_meaning(status), "%s", text);
}

char *status_text_encode(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    if (strlen(valid) > TEXT_LIMIT)
        *g_utf8_prev_char(valid + TEXT_LIMIT + 1) = '\0';

    GString *value = g_string_new(NULL);
    for (const char *c = valid; *c; c++) {
        /* HTTP/2 allows no space at either end of a value. */
        bool outer_space = *c == ' ' && (c == valid || !c[1]);
        if (g_ascii_isprint(*c) && *c != '%' && !outer_space)
            g_string_append_c(value, *c);
        else
            g_string_append_printf(value, "%%%02X", (unsigned char)*c);
    }
    return g_string_free(value, FALSE);
}

/* The protocol asks that a broken escape be kept, where g_uri_unescape_string() gives up. */
char *status_text_decode(const char *value)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (const char *c = value; *c; c++) {
        if (*c == '%' && g_ascii_isxdigit(c[1]) && g_ascii_isxdigit(c[2])) {
            int byte = g_ascii_xdigit_value(c[1]) * 16 + g_ascii_xdigit_value(c[2]);
            g_string_append_c(text, (char)byte);
            c += 2;
        } else {
            g_string_append_c(text, *c);
        }
    }
    return g_utf8_make_valid(text->str, (gssize)text->len);
}

static uint64_t divide_up(uint64_t dividend, uint64_t divisor)
{
    return dividend / divisor + (dividend % divisor != 0);
}

char *timeout_encode(uint64_t timeout_ms)
{
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
        if (units[i].ns < NS_PER_MS)
            continue;
        uint64_t count = divide_up(timeout_ms, units[i].ns / NS_PER_MS);
        if (count <= TIMEOUT_LARGEST)
            return g_strdup_printf("%" PRIu64 "%c", count, units[i].letter);
    }
    return g_strdup_printf("%dH", TIMEOUT_LARGEST);
}

bool timeout_decode(const char *value, uint64_t *timeout_ms)
{
    size_t digits = strspn(value, "0123456789");
    if (digits == 0 || digits > TIMEOUT_DIGITS || strlen(value) != digits + 1)
        return false;

    uint64_t count = g_ascii_strtoull(value, NULL, 10);
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
        if (units[i].letter != value[digits])
            continue;
        *timeout_ms = units[i].ns < NS_PER_MS ? divide_up(count * units[i].ns, NS_PER_MS)
                                              : count * (units[i].ns / NS_PER_MS);
        return true;
    }
    return false;
}

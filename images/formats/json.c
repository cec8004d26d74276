/* Jansson checks the grammar and UTF-8. One pass before it covers what Jansson does not:
 *
 *  - It has no limit on the number of values, and each can take a hundred times its size in the
 *    text. A message of 32 MiB could take gigabytes.
 *  - Its limit on depth, 2,048, is fixed when it is built.
 *  - It refuses a whole message over half a surrogate pair. JavaScript sends one when it has cut
 *    an emoji in two, in a page's title for example. */
#include "images/formats/json.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

enum {
    DEPTH_MAX = 32,
    VALUES_MAX = 100 * 1000,
    UNICODE_ESCAPE_LENGTH = sizeof "\\u0000" - 1,
};

/* Whether `text` begins with \uDxxx, where the first x is one of `digits`. */
static bool is_surrogate(const char *text, const char *end, const char *digits)
{
    return end - text >= UNICODE_ESCAPE_LENGTH && text[0] == '\\' && text[1] == 'u' &&
           g_ascii_tolower(text[2]) == 'd' && text[3] && strchr(digits, g_ascii_tolower(text[3])) &&
           g_ascii_isxdigit(text[4]) && g_ascii_isxdigit(text[5]);
}

/* `text` is at a backslash. Returns how many bytes to skip so as to be past any quote or backslash
 * that it escapes, and past the second half of a pair. */
static size_t escape_prepare(char *text, const char *end)
{
    static const char replacement[] = {'f', 'f', 'f', 'd'};
    if (is_surrogate(text, end, "89ab") && is_surrogate(text + UNICODE_ESCAPE_LENGTH, end, "cdef"))
        return (size_t)2 * UNICODE_ESCAPE_LENGTH;
    if (is_surrogate(text, end, "89abcdef"))
        memcpy(text + 2, replacement, sizeof replacement);
    return 2;
}

/* Returns whether the text is within the limits. Every value but the outermost follows a comma or
 * is the first in its brackets, so counting those bounds the values. */
static bool text_prepare(char *text, size_t size)
{
    bool in_string = false;
    int depth = 0, values = 1;
    for (size_t i = 0; i < size && depth <= DEPTH_MAX && values <= VALUES_MAX;) {
        char c = text[i];
        i += c == '\\' ? escape_prepare(text + i, text + size) : 1;
        in_string ^= c == '"';
        if (in_string)
            continue;
        bool opens = c == '[' || c == '{';
        depth += opens - (c == ']' || c == '}');
        values += opens || c == ',';
    }
    return depth <= DEPTH_MAX && values <= VALUES_MAX;
}

json_t *untrusted_json_parse(char *text, size_t size, size_t flags)
{
    flags |= JSON_DECODE_ANY | JSON_ALLOW_NUL;
    return text_prepare(text, size) ? json_loadb(text, size, flags, NULL) : NULL;
}

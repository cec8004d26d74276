#include "grpc-api/clients/cli/output/text.h"

#include <stdio.h>
#include <string.h>

#define PLAIN_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "%+,-./:=@_"

bool character_is_safe(gunichar character)
{
    if (!g_unichar_validate(character))
        return false;
    GUnicodeType type = g_unichar_type(character);
    return type != G_UNICODE_CONTROL && type != G_UNICODE_FORMAT &&
           type != G_UNICODE_LINE_SEPARATOR && type != G_UNICODE_PARAGRAPH_SEPARATOR;
}

char *text_escape(const void *data, size_t size)
{
    const char *bytes = data;
    GString *text = g_string_sized_new(size);
    for (size_t i = 0; i < size;) {
        gunichar character = g_utf8_get_char_validated(bytes + i, (gssize)(size - i));
        if (character_is_safe(character)) {
            g_string_append_unichar(text, character);
            i += (size_t)g_unichar_to_utf8(character, NULL);
        } else if (character == '\n' || character == '\t') {
            g_string_append(text, bytes[i++] == '\n' ? "\\n" : "\\t");
        } else {
            g_string_append_printf(text, "\\x%02x", (unsigned char)bytes[i++]);
        }
    }
    return g_string_free(text, false);
}

char *text_quote_word(const char *word)
{
    return *word && !word[strspn(word, PLAIN_CHARACTERS)] ? g_strdup(word) : g_shell_quote(word);
}

size_t text_width(const char *text)
{
    size_t width = 0;
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);
        if (!g_unichar_iszerowidth(character))
            width += g_unichar_iswide(character) ? 2 : 1;
    }
    return width;
}

void text_print(const char *text)
{
    g_autofree char *line = text_escape(text, strlen(text));
    puts(line);
}

void text_print_lines(const char *indent, const void *data, size_t size)
{
    const char *bytes = data;
    for (size_t start = 0, end = 0; start < size; start = ++end) {
        while (end < size && bytes[end] != '\n' && bytes[end] != '\t')
            end++;
        g_autofree char *escaped = text_escape(bytes + start, end - start);
        bool opens_line = start == 0 || bytes[start - 1] == '\n';
        printf("%s%s%c", opens_line ? indent : "", escaped, end + 1 < size ? bytes[end] : '\n');
    }
}

void text_report(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *line = text_escape(message, strlen(message));
    fprintf(stderr, "tine: %s\n", line);
}

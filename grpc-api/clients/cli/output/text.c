#include "grpc-api/clients/cli/output/text.h"

#include <stdio.h>
#include <string.h>

#define PLAIN_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "%+,-./:=@_"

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

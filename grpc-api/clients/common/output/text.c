#include "grpc-api/clients/common/output/text.h"

#include <glib.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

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

bool stream_is_terminal(FILE *stream)
{
    return isatty(fileno(stream)) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

Colour colour_of_state(const char *word)
{
    static const char *const words[][6] = {
        [COLOUR_GOOD] = {"ok", "passed", "running"},
        [COLOUR_WARNING] = {"paused", "warning"},
        [COLOUR_BAD] = {"error", "failed", "problem", "timed out", "timed_out"},
    };
    for (Colour colour = COLOUR_GOOD; colour <= COLOUR_BAD; colour++)
        if (g_strv_contains(words[colour], word))
            return colour;
    return COLOUR_NONE;
}

char *colour_paint(FILE *stream, Colour colour, const char *text)
{
    static const int codes[] = {
        [COLOUR_BOLD] = 1,
        [COLOUR_GOOD] = 32,
        [COLOUR_WARNING] = 33,
        [COLOUR_BAD] = 31,
    };
    const char *refusal = g_getenv("NO_COLOR");
    if (colour == COLOUR_NONE || (refusal && *refusal) || !stream_is_terminal(stream))
        return g_strdup(text);
    return g_strdup_printf("\033[%dm%s\033[0m", codes[colour], text);
}

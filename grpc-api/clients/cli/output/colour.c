#include "grpc-api/clients/cli/output/colour.h"

#include <glib.h>
#include <unistd.h>

bool stream_is_screen(FILE *stream)
{
    return isatty(fileno(stream)) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

Colour colour_of_state(const char *word)
{
    static const char *const words[][6] = {
        [COLOUR_GOOD] = {"ok", "passed", "running"},
        [COLOUR_DOUBTFUL] = {"paused", "warning"},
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
        [COLOUR_DOUBTFUL] = 33,
        [COLOUR_BAD] = 31,
    };
    const char *refusal = g_getenv("NO_COLOR");
    if (colour == COLOUR_NONE || (refusal && *refusal) || !stream_is_screen(stream))
        return g_strdup(text);
    return g_strdup_printf("\033[%dm%s\033[0m", codes[colour], text);
}

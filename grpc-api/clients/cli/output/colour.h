/* Colour, which only a terminal gets, and not with NO_COLOR set. It never says what the words do
 * not. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

typedef enum {
    COLOUR_NONE,
    COLOUR_BOLD,
    COLOUR_GOOD,
    COLOUR_DOUBTFUL,
    COLOUR_BAD,
} Colour;

/* Whether `stream` is a terminal that understands escape sequences. */
bool stream_is_screen(FILE *stream);

/* For a word such as "running" or "failed". */
Colour colour_of_state(const char *word);

/* `text` as it should be written to `stream`. Free with g_free(). */
char *colour_paint(FILE *stream, Colour colour, const char *text);

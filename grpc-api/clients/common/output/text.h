/* Text that is safe to show. Names, paths and errors can come from a guest, and must not be able to
 * move the cursor, forge a line or reorder what is around them. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "cow-store/base/text.h"

/* As a shell needs it, and so in quotes only if it must be. Free with g_free(). */
char *text_quote_word(const char *word);

/* The terminal columns that escaped text takes. */
size_t text_width(const char *text);

/* One escaped line on stdout. */
void text_print(const char *text);

/* Any bytes as whole lines on stdout, each after `indent`, and escaped but for tabs. */
void text_print_lines(const char *indent, const void *data, size_t size);

/* One escaped line on stderr, after "tine: ". */
void text_report(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Only a terminal gets colour, and not if NO_COLOR is set. Never use colour alone to convey
 * something: the words must say it too. */
typedef enum {
    COLOUR_NONE,
    COLOUR_BOLD,
    COLOUR_GOOD,
    COLOUR_WARNING,
    COLOUR_BAD,
} Colour;

/* Whether `stream` is a terminal that understands escape sequences. */
bool stream_is_terminal(FILE *stream);

/* For a word such as "running" or "failed". */
Colour colour_of_state(const char *word);

/* `text` as it should be written to `stream`. Free with g_free(). */
char *colour_paint(FILE *stream, Colour colour, const char *text);

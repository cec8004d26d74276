/* Text that is safe to show. Names, paths and errors can come from a guest, and must not be able to
 * move the cursor, forge a line or reorder what is around them. */
#pragma once

#include "cow-store/base/text.h"
#include <stdbool.h>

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

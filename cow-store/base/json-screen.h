/* json-glib trusts its input. It recurses as deep as the text nests, spends a hundred bytes on a
 * value of one, leaks at some syntax errors, and aborts at half a surrogate pair. So text from a
 * stranger passes through here first. No I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether `text` follows JSON's grammar, at most 32 deep and with at most 100,000 values. Turns the
 * escape of half a surrogate pair into that of U+FFFD. UTF-8 is left for the parser to check. */
bool json_screen(char *text, size_t size);

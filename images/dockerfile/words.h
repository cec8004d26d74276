/* The arguments of an instruction: words, quotes, variables and JSON. Text is UTF-8, and results
 * are the caller's. */
#pragma once

#include "cow-store/base/error.h"

/* The length of the word at the start of `text`: up to a space that is not quoted or escaped. */
size_t word_length(const char *text, char escape);

/* Each such word, with its quotes still in it. */
GStrv words_split(const char *text, char escape);

/* Takes out quotes and escapes, and puts in `variables`, each of which is NAME=VALUE. */
char *word_expand(const char *word, char escape, GStrv variables, GError **error);

/* The strings of a JSON array, which a comment may follow, or NULL if `text` is anything else. */
GStrv words_from_json(const char *text);

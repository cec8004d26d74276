/* The bearer tokens of a home. Only their hashes are kept. Any thread may call; opening, creating
 * and removing block. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

typedef struct Tokens Tokens;

typedef struct {
    char name[64];
    bool read_only;
    int64_t created_unix_ms;
} Token;

Tokens *tokens_open(const char *home, GError **error);
void tokens_free(Tokens *tokens);

/* Returns the token's text, which is stored nowhere. Its name is `given`, or a fresh one if that is
 * empty. Free with g_free(). */
char *tokens_create(Tokens *tokens, const char *given, bool read_only, Token *out, GError **error);

bool tokens_remove(Tokens *tokens, const char *name, GError **error);

/* An array of Token, oldest first, which the caller frees. */
GArray *tokens_list(Tokens *tokens);

/* Looks a token up by its text, which may be anything that a client sent. */
bool tokens_find(Tokens *tokens, const char *text, Token *out);

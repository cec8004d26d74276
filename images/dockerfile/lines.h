/* The lines of a Dockerfile or a .dockerignore, whichever editor saved it. */
#pragma once

#include "cow-store/base/error.h"

enum {
    DOCKERFILE_MAX_BYTES = 1 << 20
};

/* Without their endings or a byte order mark. Free with g_strfreev(). */
GStrv lines_split(const void *text, size_t size, GError **error);

/* An instruction, with its continuation lines joined and the comments among them dropped. */
typedef struct {
    unsigned line;   /* on which it begins, from 1 */
    char *keyword;   /* in upper case */
    char *arguments; /* UTF-8, with no space around it */
} Instruction;

/* An array of Instruction. Sets `*escape` to the character that the file escapes with. */
GPtrArray *lines_read_instructions(const void *text, size_t size, char *escape, GError **error);

/* Puts "line N: " before an error that is already set, and returns false. */
bool fail_on_line(GError **error, unsigned line);

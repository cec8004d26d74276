/* Random identifiers, for things that are not named by their content. */
#pragma once

#include <stdbool.h>

enum {
    ID_LENGTH = 32
};

/* ID_LENGTH lower-case hexadecimal digits that nobody can guess. Free with g_free(). */
char *id_generate(void);

bool id_is_valid(const char *text);

/* A UUID that is new each time the host starts. */
const char *host_boot_id(void);

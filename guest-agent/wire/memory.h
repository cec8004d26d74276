/* Every allocation here has a small bound, so a failure ends the program, as it does in GLib. */
#pragma once

#include <stdlib.h>

/* `Thing *thing = allocated(calloc(1, sizeof *thing));` */
static inline void *allocated(void *memory)
{
    if (!memory)
        abort();
    return memory;
}

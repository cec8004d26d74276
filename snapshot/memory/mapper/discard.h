/* Giving back the pages that a guest reports as free. */
#pragma once

#include <stddef.h>

/* Says where the guest's RAM is, once that is a mapping of a memory image. */
__attribute__((visibility("hidden"))) void discard_set_ram(char *address, size_t size_bytes);

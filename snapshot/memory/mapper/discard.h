/* Giving back the pages that a guest reports as free. */
#pragma once

#include <stddef.h>

/* Says that the guest's RAM is now a private mapping of `image_fd`, which this takes. */
__attribute__((visibility("hidden"))) void discard_set_ram(char *address, size_t size_bytes,
                                                           int image_fd);

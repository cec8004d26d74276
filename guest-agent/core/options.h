/* The kernel's command line. */
#pragma once

/* The value of the last `name=`, or a copy of `fallback`, which may be NULL. Free with free(). */
char *kernel_option(const char *name, const char *fallback);

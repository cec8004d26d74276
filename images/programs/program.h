/* Where programs are. Results are absolute paths; free them with g_free(). */
#pragma once

#include "cow-store/base/error.h"

/* One of Tine's own files, such as "tined" or "tine-agent": beside the running program, or in the
 * libexec folder of the same installation. No prefix is compiled in. */
char *program_find_own(const char *name, GError **error);

/* A program of the host, on PATH. The error names the Debian `package` that has it. */
char *program_find(const char *name, const char *package, GError **error);

/* Fails as program_find() does. */
bool program_check(const char *name, const char *package, GError **error);

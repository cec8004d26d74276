#include "guest-agent/core/options.h"

#include <string.h>

#include "guest-agent/core/text-file.h"
#include "guest-agent/wire/memory.h"

char *kernel_option(const char *name, const char *fallback)
{
    char line[4096] = "";
    text_file_read("/proc/cmdline", line, sizeof line);

    const char *value = fallback;
    size_t length = strlen(name);
    for (char *rest = line, *word; (word = strsep(&rest, " "));)
        if (strncmp(word, name, length) == 0 && word[length] == '=')
            value = word + length + 1;
    return value ? allocated(strdup(value)) : NULL;
}

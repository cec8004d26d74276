#include "guest-agent/process/presets.h"

#include <fcntl.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

#define PRESETS_FILE "presets"
#define PRESETS_DRAFT "presets.new"

bool presets_save(const char *text, size_t size, Failure *failure)
{
    scoped_fd fd = open(PRESETS_DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || !descriptor_write(fd, text, size) || rename(PRESETS_DRAFT, PRESETS_FILE) < 0)
        return failure_from_errno(failure, "cannot keep the variables for commands");
    return true;
}

FILE *presets_open(void)
{
    return fopen(PRESETS_FILE, "re");
}

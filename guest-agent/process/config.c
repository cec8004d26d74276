#include "guest-agent/process/config.h"

#include <err.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

static const Agent__Config nothing = AGENT__CONFIG__INIT;
static const Agent__Config *config;

void config_load(void)
{
    size_t size;
    scoped_memory char *packed = text_file_load(CONFIG_FILE, &size);
    if (packed)
        config = agent__config__unpack(NULL, size, (const uint8_t *)packed);
    if (packed && !config)
        warnx("the image's configuration is malformed");
}

const Agent__Config *config_get(void)
{
    return config ? config : &nothing;
}

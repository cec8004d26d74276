#include "cow-store/base/id.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <sys/random.h>
#include <unistd.h>

char *id_generate(void)
{
    uint64_t words[2];
    if (TEMP_FAILURE_RETRY(getrandom(words, sizeof words, 0)) != sizeof words)
        g_error("the kernel gives no random bytes: %s", g_strerror(errno));
    return g_strdup_printf("%016" PRIx64 "%016" PRIx64, words[0], words[1]);
}

bool id_is_valid(const char *text)
{
    return strspn(text, "0123456789abcdef") == ID_LENGTH && text[ID_LENGTH] == '\0';
}

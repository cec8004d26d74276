#include "cow-store/base/id.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <pthread.h>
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

static char *boot_id;

static void read_boot_id(void)
{
    g_autoptr(GError) error = NULL;
    if (!g_file_get_contents("/proc/sys/kernel/random/boot_id", &boot_id, NULL, &error))
        g_error("%s; is /proc mounted?", error->message);
    g_strchomp(boot_id);
}

const char *host_boot_id(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_boot_id);
    return boot_id;
}

#include "grpc-api/clients/web/access.h"

#include <glib.h>
#include <stdbool.h>

/* Takes the same time wherever the two differ. */
static bool begins_with_token(const char *text, const char *token)
{
    size_t length = strlen(token);
    if (strnlen(text, length) < length)
        return false;
    volatile unsigned char difference = 0;
    for (size_t i = 0; i < length; i++)
        difference |= text[i] ^ token[i];
    return difference == 0;
}

/* Any other name could be one that a site has pointed at the loopback. The port is free, since an
 * SSH tunnel may change it. */
static bool host_is_loopback(const char *host)
{
    return host && g_regex_match_simple("^(127\\.0\\.0\\.1|localhost|\\[::1\\])(:[0-9]+)?\\z", host,
                                        G_REGEX_RAW, 0);
}

static bool origin_is_own(const char *origin, const char *host)
{
    return g_str_has_prefix(origin, "http://") && g_str_equal(origin + strlen("http://"), host);
}

const char *access_check(const char *token, const char *path, const char *host, const char *origin)
{
    if (!host_is_loopback(host) || (origin && !origin_is_own(origin, host)) || path[0] != '/' ||
        !begins_with_token(path + 1, token))
        return NULL;
    const char *rest = path + 1 + strlen(token);
    return *rest == '/' || *rest == '\0' ? rest : NULL;
}

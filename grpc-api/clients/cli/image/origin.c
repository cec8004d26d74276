#include "grpc-api/clients/cli/image/origin.h"

#include <string.h>
#include <unistd.h>

#define REGISTRY_PREFIX "docker://"

/* skopeo's prefixes. They are only stripped, since the engine detects the format from the content.
 */
static const char *const file_prefixes[] = {"docker-archive:", "oci-archive:", "oci:"};

static const char *const foreign_prefixes[][2] = {
    {"containers-storage:", "podman save IMAGE"},
    {"docker-daemon:", "docker save IMAGE"},
    {"http://", "curl -L URL"},
    {"https://", "curl -L URL"},
};

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* A reference without docker:// must be unlike a mistyped path: it needs a host with a port, or a
 * host and a tag or digest.
 */
static bool is_bare_reference(const char *text)
{
    g_autofree char *host = g_strndup(text, strcspn(text, "/"));
    return !exists(host) &&
           g_regex_match_simple("^(\\w[\\w.-]*|\\[[\\da-f:]+\\]):\\d+/.|"
                                "^(localhost|[\\w-]+(\\.[\\w-]+)+)/[^:]+:[\\w.-]+$",
                                text, G_REGEX_RAW, 0);
}

static bool take_prefixed_path(const char *text, Origin *origin)
{
    for (size_t i = 0; i < G_N_ELEMENTS(file_prefixes); i++) {
        if (!g_str_has_prefix(text, file_prefixes[i]))
            continue;
        text += strlen(file_prefixes[i]);
        const char *colon = exists(text) ? NULL : strchr(text, ':');
        origin->path = colon ? g_strndup(text, (size_t)(colon - text)) : g_strdup(text);
        origin->tag = colon ? g_strdup(colon + 1) : NULL;
        return true;
    }
    return false;
}

bool origin_parse(const char *text, Origin *origin, GError **error)
{
    if (exists(text)) {
        origin->path = g_strdup(text);
        return true;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(foreign_prefixes); i++)
        if (g_str_has_prefix(text, foreign_prefixes[i][0]))
            return fail(error, TINE_ERROR_UNSUPPORTED,
                        "cannot read %s; use '%s | tine image import -'", text,
                        foreign_prefixes[i][1]);
    if (g_str_equal(text, REGISTRY_PREFIX))
        return fail(error, TINE_ERROR_INVALID, "a reference must follow " REGISTRY_PREFIX);

    if (g_str_has_prefix(text, REGISTRY_PREFIX))
        origin->reference = g_strdup(text + strlen(REGISTRY_PREFIX));
    else if (take_prefixed_path(text, origin))
        return true;
    else if (is_bare_reference(text))
        origin->reference = g_strdup(text);
    else
        origin->path = g_strdup(text);
    return true;
}

void origin_clear(Origin *origin)
{
    g_free(origin->path);
    g_free(origin->reference);
    g_free(origin->tag);
}

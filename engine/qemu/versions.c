#include "engine/qemu/versions.h"

#include "engine/qemu/hypervisor.h"
#include "images/programs/tool.h"

enum {
    LEAST_QEMU = 7002000, /* the first with `-netdev stream` */
    LEAST_LIBVIRT = 9000000,
};

char *version_format(unsigned long version)
{
    return g_strdup_printf("%lu.%lu.%lu", version / 1000000, version / 1000 % 1000, version % 1000);
}

static void take_version(const char *line, void *data)
{
    g_auto(GStrv) parts = g_regex_split_simple("^QEMU emulator version (\\d+)\\.(\\d+)\\.(\\d+)",
                                               line, G_REGEX_RAW, 0);
    unsigned long *version = data;
    for (unsigned i = 1; i <= 3 && g_strv_length(parts) > 3; i++)
        *version = *version * 1000 + strtoul(parts[i], NULL, 10);
}

static char *describe(const char *name, unsigned long version, unsigned long least, GError **error)
{
    g_autofree char *has = version_format(version);
    g_autofree char *needs = version_format(least);
    if (version >= least)
        return g_strdup_printf("%s %s (minimum %s)", name, has, needs);
    fail(error, TINE_ERROR_UNSUPPORTED, "%s %s is too old; Tine needs %s or later", name, has,
         needs);
    return NULL;
}

char *versions_check(GError **error)
{
    unsigned long qemu = 0, libvirt = 0;
    virGetVersion(&libvirt, NULL, NULL);
    g_autofree char *path = hypervisor_find_qemu(error);
    const Tool tool = {.name = "qemu-system-x86_64",
                       .argv = (const char *[]){path, "--version", NULL},
                       .on_line = take_version,
                       .data = &qemu};
    if (!path || !tool_run(&tool, NULL, error))
        return NULL;
    if (qemu == 0) {
        fail(error, TINE_ERROR_FAILED, "%s does not give its version", path);
        return NULL;
    }
    g_autofree char *first = describe("QEMU", qemu, LEAST_QEMU, error);
    g_autofree char *second = first ? describe("libvirt", libvirt, LEAST_LIBVIRT, error) : NULL;
    return second ? g_strconcat(first, " and ", second, NULL) : NULL;
}

void versions_explain_failure(GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_free(versions_check(&cause));
    if (!g_error_matches(cause, TINE_ERROR, TINE_ERROR_UNSUPPORTED))
        return;
    g_clear_error(error);
    g_propagate_error(error, g_steal_pointer(&cause));
}

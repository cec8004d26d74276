/* mmdebstrap runs as root of namespaces that we make, and installs onto a tmpfs that exists only
 * there. However it ends, the kernel takes away its processes, its mounts and its files, including
 * those of owners that an ordinary user could not remove. That user is mapped to root, so private
 * folders stay within reach; mmdebstrap's own unshare mode would lose them.
 *
 * Root in a container may have no namespaces. It then installs in the build's folder, and mounts
 * nothing. */
#include "images/debian/bootstrap.h"

#include <unistd.h>

#include "cow-store/base/file.h"
#include "images/debian/mirrors.h"
#include "images/debian/progress.h"
#include "images/debian/sources.h"
#include "images/programs/program.h"
#include "images/programs/tool.h"
#include "images/recipes/recipe.h"

/* Covered by the tmpfs. Every host has it, apt's sandbox can reach it, and it hides nothing that a
 * build needs. */
#define PRIVATE_TMPDIR "/dev/shm"

/* Ubuntu turns it on. */
#define APPARMOR_RULE "apparmor_restrict_unprivileged_userns"

#define SOURCES_FILE "host.list"
#define SETTINGS_FILE "host.conf"
#define OVERLAY_FILE "overlay.tar"
#define DPKG_FILE "tine-build"

static const char dpkg_settings[] = "force-unsafe-io\n"
                                    "path-exclude=/usr/share/doc/*\n"
                                    "path-include=/usr/share/doc/*/copyright\n"
                                    "path-exclude=/usr/share/locale/*/*\n"
                                    "path-exclude=/usr/share/man/*/*.gz\n";

static const char *const fixed_options[] = {
    "--verbose",
    "--mode=root",
    "--format=tar",
    "--variant=essential",
    "--architectures=amd64",
    "--skip=check/signed-by",
    ("--aptopt=" SETTINGS_FILE),
    /* Given these rules as options, mmdebstrap would start Python to filter each package that it
     * extracts. dpkg installs all of those again, and so brings back what the rules keep. */
    ("--extract-hook=cp " DPKG_FILE " \"$1/etc/dpkg/dpkg.cfg.d/\" && cd \"$1/usr/share\" && "
     "rm -rf doc/* locale/* man/*"),
    /* Tine brings its own initramfs, so the kernel's package makes none, now or on an upgrade. */
    ("--essential-hook=chroot \"$1\" dpkg-divert --local --no-rename /usr/sbin/mktirfs && "
     "ln -s /bin/true \"$1/usr/sbin/mktirfs\""),
    /* What mmdebstrap took from the host, and its options, which were for this run alone. */
    ("--customize-hook=cd \"$1/etc\" && rm -f hostname resolv.conf apt/sources.list.d/* "
     "apt/apt.conf.d/99mmdebstrap dpkg/dpkg.cfg.d/" DPKG_FILE),
    ("--customize-hook=tar-in " OVERLAY_FILE " /"),
    NULL,
};

static bool is_root(void)
{
    return geteuid() == 0;
}

/* What follows these words runs in the namespaces. */
static void add_isolation(GStrvBuilder *argv)
{
    g_strv_builder_add_many(argv, "unshare", "--mount", "--pid", "--kill-child", NULL);
    if (!is_root())
        g_strv_builder_add_many(argv, "--map-root-user", "--map-auto", NULL);
    g_strv_builder_add_many(argv, "sh", "-c",
                            "mount -t tmpfs tine " PRIVATE_TMPDIR " && exec \"$@\"", "sh", NULL);
}

static bool try_isolation(GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    add_isolation(builder);
    g_strv_builder_add(builder, "true");
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    return tool_run(&(Tool){.name = "unshare", .argv = (const char *const *)argv}, NULL, error);
}

static bool check_user_namespaces(GError **error)
{
    if (!program_check("unshare", "util-linux", error) || !program_check("mount", "mount", error) ||
        !program_check("newuidmap", "uidmap", error))
        return false;
    g_autoptr(GError) cause = NULL;
    if (try_isolation(&cause))
        return true;
    g_autofree char *restriction = NULL;
    if (g_file_get_contents("/proc/sys/kernel/" APPARMOR_RULE, &restriction, NULL, NULL) &&
        restriction[0] == '1')
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "AppArmor keeps the user %s from using user namespaces; run Tine as root, or "
                    "'sudo sysctl kernel." APPARMOR_RULE "=0' while the image is built: %s",
                    g_get_user_name(), cause->message);
    return fail(error, TINE_ERROR_WRONG_STATE,
                "the user %s needs user namespaces, and a range in /etc/subuid and /etc/subgid "
                "(see usermod --add-subuids and --add-subgids): %s",
                g_get_user_name(), cause->message);
}

bool bootstrap_check_host(GError **error)
{
    if (!program_check("mmdebstrap", "mmdebstrap", error) ||
        !program_check("apt-get", "apt", error))
        return false;
    if (access(DEBIAN_KEYRING, R_OK) < 0)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "%s is missing; install the package debian-archive-keyring", DEBIAN_KEYRING);
    return is_root() || check_user_namespaces(error);
}

static bool write_input(const char *directory, const char *name, const void *data, size_t size,
                        GError **error)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    return file_save(path, data, size, error);
}

static bool write_inputs(const Recipe *recipe, const Mirrors *mirrors, const char *directory,
                         GError **error)
{
    g_autoptr(GBytes) overlay = recipe_pack_overlay(recipe, mirrors->guest_sources, error);
    return overlay &&
           write_input(directory, OVERLAY_FILE, g_bytes_get_data(overlay, NULL),
                       g_bytes_get_size(overlay), error) &&
           write_input(directory, DPKG_FILE, dpkg_settings, strlen(dpkg_settings), error) &&
           write_input(directory, SOURCES_FILE, mirrors->host_sources,
                       strlen(mirrors->host_sources), error) &&
           write_input(directory, SETTINGS_FILE, mirrors->settings, strlen(mirrors->settings),
                       error);
}

/* Hooks run in the order given, so a parent's comes first. */
static void add_recipe(GStrvBuilder *argv, const Recipe *recipe)
{
    if (recipe->parent)
        add_recipe(argv, recipe->parent);
    for (const char *const *package = recipe->packages; package && *package; package++)
        g_strv_builder_add_many(argv, "--include", *package, NULL);
    if (recipe->setup) {
        g_autofree char *script = g_shell_quote(recipe->setup);
        g_autofree char *hook = g_strconcat("--customize-hook=chroot \"$1\" sh -ec ", script, NULL);
        g_strv_builder_add(argv, hook);
    }
}

static GStrv make_argv(const Recipe *recipe, const char *output, bool isolated)
{
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    if (isolated)
        add_isolation(argv);
    g_strv_builder_add(argv, "mmdebstrap");
    g_strv_builder_addv(argv, (const char **)fixed_options);
    if (!isolated)
        g_strv_builder_add(argv, "--skip=chroot/mount");
    add_recipe(argv, recipe);
    g_strv_builder_add_many(argv, RECIPE_RELEASE, output, SOURCES_FILE, NULL);
    return g_strv_builder_end(argv);
}

/* The packages' scripts inherit this, so it holds no more of ours than apt needs. */
static GStrv make_environment(const char *tmpdir)
{
    const char *kept[] = {"PATH", "http_proxy", "https_proxy", "no_proxy"};
    GStrv environment = g_environ_setenv(NULL, "TMPDIR", tmpdir, true);
    for (size_t i = 0; i < G_N_ELEMENTS(kept); i++)
        if (g_getenv(kept[i]))
            environment = g_environ_setenv(environment, kept[i], g_getenv(kept[i]), true);
    return environment;
}

bool bootstrap_run(const Recipe *recipe, const char *debian_mirror, const char *directory,
                   const char *output, Task *task, GError **error)
{
    g_autoptr(Mirrors) mirrors =
        mirrors_choose(RECIPE_RELEASE, debian_mirror, directory, task, error);
    if (!mirrors || !write_inputs(recipe, mirrors, directory, error))
        return false;
    bool isolated = !is_root() || try_isolation(NULL);
    g_auto(GStrv) argv = make_argv(recipe, output, isolated);
    g_auto(GStrv) environment = make_environment(isolated ? PRIVATE_TMPDIR : directory);
    Tool mmdebstrap = {
        .name = "mmdebstrap",
        .argv = (const char *const *)argv,
        .directory = directory,
        .environment = environment,
        .on_line = bootstrap_progress_take_line,
        .data = &(BootstrapProgress){.task = task},
    };
    return tool_run(&mmdebstrap, task, error);
}

/* An address does not tell a mirror of Debian from a vendor's repository, but a signature does. So
 * apt fetches the release file of each likely source by itself, trusting only Debian's keys, and
 * the first to pass for a suite is used. */
#include "images/debian/mirrors.h"

#include "cow-store/base/file.h"
#include "images/debian/sources.h"
#include "images/programs/tool.h"

typedef struct {
    GPtrArray *sources;
    GString *settings;
} HostApt;

static void host_apt_clear(HostApt *apt)
{
    g_ptr_array_unref(apt->sources);
    g_string_free(apt->settings, true);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HostApt, host_apt_clear)

static void read_source_file(HostApt *apt, const char *path)
{
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return;
    if (g_str_has_suffix(path, ".sources"))
        sources_parse_deb822(apt->sources, text);
    else
        sources_parse_one_line(apt->sources, text);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void read_source_directory(HostApt *apt, const char *directory)
{
    g_auto(GStrv) names = directory_list(directory);
    qsort(names, g_strv_length(names), sizeof *names, compare_names);
    for (GStrv name = names; *name; name++) {
        g_autofree char *path = g_build_filename(directory, *name, NULL);
        if (g_str_has_suffix(path, ".list") || g_str_has_suffix(path, ".sources"))
            read_source_file(apt, path);
    }
}

/* A line is NAME='PATH'. */
static void take_path(const char *line, void *data)
{
    HostApt *apt = data;
    g_auto(GStrv) pair = g_strsplit(line, "=", 2);
    g_autofree char *path = pair[1] ? g_shell_unquote(pair[1], NULL) : NULL;
    if (!path)
        return;
    if (g_str_equal(pair[0], "sourcelist"))
        read_source_file(apt, path);
    else if (g_str_equal(pair[0], "sourceparts"))
        read_source_directory(apt, path);
    else if (g_str_has_prefix(pair[0], "netrc"))
        g_string_append_printf(apt->settings, "Dir::Etc::%s \"%s\";\n", pair[0], path);
}

static void take_setting(const char *line, void *data)
{
    HostApt *apt = data;
    /* Index targets would only fetch more, such as a desktop's icons. */
    if (g_str_has_prefix(line, "Acquire::") && !g_str_has_prefix(line, "Acquire::IndexTargets"))
        g_string_append_printf(apt->settings, "%s\n", line);
}

static bool host_apt_read(HostApt *apt, Task *task, GError **error)
{
    apt->sources = sources_new();
    apt->settings = g_string_new(NULL);
    Tool paths = {
        .name = "apt-config",
        .argv = (const char *[]){"apt-config", "shell", "sourcelist", "Dir::Etc::sourcelist/f",
                                 "sourceparts", "Dir::Etc::sourceparts/d", "netrc",
                                 "Dir::Etc::netrc/f", "netrcparts", "Dir::Etc::netrcparts/d", NULL},
        .on_line = take_path,
        .data = apt,
    };
    Tool settings = {
        .name = "apt-config",
        .argv = (const char *[]){"apt-config", "dump", "--no-empty", "Acquire", NULL},
        .on_line = take_setting,
        .data = apt,
    };
    return tool_run(&paths, task, error) && tool_run(&settings, task, error);
}

static void take_source(const char *line, void *sources)
{
    sources_parse_one_line(sources, line);
}

/* mmdebstrap writes its default sources before it fetches anything, and here installs nothing. */
static bool add_default_sources(GPtrArray *sources, const char *release, Task *task, GError **error)
{
    Tool mmdebstrap = {
        .name = "mmdebstrap",
        .argv = (const char *[]){"mmdebstrap", "--quiet", "--mode=chrootless", "--variant=custom",
                                 "--format=null", "--architectures=amd64",
                                 "--skip=update,check/chrootless,check/signed-by",
                                 "--setup-hook=cat \"$1/etc/apt/sources.list\"", release, NULL},
        .cleans_up = true,
        .on_line = take_source,
        .data = sources,
    };
    return tool_run(&mmdebstrap, task, error);
}

static GPtrArray *find_candidates(const HostApt *apt, const char *release, const char *setting,
                                  Task *task, GError **error)
{
    g_autoptr(GPtrArray) sources = NULL;
    if (setting && *setting) {
        sources = sources_new();
        g_auto(GStrv) uris = g_regex_split_simple("\\s+", setting, 0, 0);
        for (GStrv uri = uris; *uri; uri++)
            sources_add_mirror(sources, *uri, release);
    } else {
        g_autofree char *id = g_get_os_info(G_OS_INFO_KEY_ID);
        g_autofree char *codename = g_get_os_info(G_OS_INFO_KEY_VERSION_CODENAME);
        sources = sources_for_release(apt->sources, release,
                                      g_strcmp0(id, "debian") == 0 ? codename ?: "sid" : NULL);
    }
    return sources->len > 0 || add_default_sources(sources, release, task, error)
               ? g_steal_pointer(&sources)
               : NULL;
}

/* Fetches and verifies one source's release file, with apt keeping all its state in `directory`. */
static bool probe(const HostApt *apt, const char *line, const char *directory, Task *task,
                  GError **error)
{
    g_autofree char *settings_path = g_build_filename(directory, "probe.conf", NULL);
    g_autofree char *list_path = g_build_filename(directory, "probe.list", NULL);
    g_autofree char *settings =
        g_strconcat(apt->settings->str,
                    "Dir::Etc::main \"/dev/null\"; Dir::Etc::parts \"/dev/null\";\n"
                    "Dir::Etc::sourcelist \"./probe.list\"; Dir::Etc::sourceparts \"/dev/null\";\n"
                    "Dir::State::lists \"./lists\"; Dir::State::status \"/dev/null\";\n"
                    "Dir::Cache \"./\"; Dir::Cache::pkgcache \"\"; Dir::Cache::srcpkgcache \"\";\n"
                    "Acquire::IndexTargets::deb::Packages::DefaultEnabled false;\n"
                    "Acquire::IndexTargets::deb::Translations::DefaultEnabled false;\n",
                    NULL);
    g_autofree char *lists = g_build_filename(directory, "lists", "partial", NULL);
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "APT_CONFIG", "probe.conf", true);
    environment = g_environ_setenv(environment, "LC_ALL", "C.UTF-8", true);
    Tool update = {
        .name = "apt-get update",
        .argv = (const char *[]){"apt-get", "update", "--error-on=any", NULL},
        .directory = directory,
        .environment = environment,
    };
    return directory_make(lists, 0755, error) &&
           file_save(settings_path, settings, strlen(settings), error) &&
           file_save(list_path, line, strlen(line), error) && tool_run(&update, task, error);
}

static void append_line(char **text, const char *line)
{
    g_autofree char *before = *text;
    *text = g_strconcat(before ? before : "", line, NULL);
}

/* Fails if `suite` is listed and no source of it passes, rather than build without its fixes. */
static bool add_suite(Mirrors *mirrors, const HostApt *apt, const GPtrArray *candidates,
                      const char *suite, const char *directory, Task *task, GError **error)
{
    g_autoptr(GError) first = NULL;
    for (guint i = 0; i < candidates->len; i++) {
        const Source *source = candidates->pdata[i];
        if (!g_str_equal(source->suite, suite))
            continue;
        g_autofree char *host_line = source_format_for_host(source);
        g_autofree char *guest_line = source_format_for_guest(source);
        if (probe(apt, host_line, directory, task, first || source->is_guess ? NULL : &first)) {
            append_line(&mirrors->host_sources, host_line);
            append_line(&mirrors->guest_sources, guest_line);
            return true;
        }
    }
    if (!task_check(task, error))
        return false;
    return !first ||
           fail(error, TINE_ERROR_UNAVAILABLE,
                "no mirror serves Debian's %s; name one as debian-mirror in tine.conf: %s", suite,
                first->message);
}

Mirrors *mirrors_choose(const char *release, const char *setting, const char *directory, Task *task,
                        GError **error)
{
    g_auto(HostApt) apt = {0};
    g_autoptr(GPtrArray) candidates = host_apt_read(&apt, task, error)
                                          ? find_candidates(&apt, release, setting, task, error)
                                          : NULL;
    if (!candidates)
        return NULL;
    g_autoptr(Mirrors) mirrors = g_new0(Mirrors, 1);
    const char *suffixes[] = {"", "-updates", "-security"};
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        task_report(task, "Choosing mirrors", i, G_N_ELEMENTS(suffixes));
        g_autofree char *suite = g_strconcat(release, suffixes[i], NULL);
        if (!add_suite(mirrors, &apt, candidates, suite, directory, task, error))
            return NULL;
        if (!mirrors->host_sources) {
            fail(error, TINE_ERROR_UNAVAILABLE,
                 "no mirror of Debian's %s is known; name one as debian-mirror in tine.conf",
                 suite);
            return NULL;
        }
    }
    mirrors->settings = g_strdup(apt.settings->str);
    return g_steal_pointer(&mirrors);
}

GStrv mirrors_list(const char *release, const char *setting, char **settings, Task *task)
{
    g_auto(HostApt) apt = {0};
    GPtrArray *candidates = host_apt_read(&apt, task, NULL)
                                ? find_candidates(&apt, release, setting, task, NULL)
                                : NULL;
    if (candidates)
        g_ptr_array_extend_and_steal(apt.sources, candidates);
    *settings = g_strdup(apt.settings->str);
    GStrv uris = g_new0(char *, apt.sources->len + 1);
    for (guint i = 0; i < apt.sources->len; i++)
        uris[i] = g_strdup(((const Source *)apt.sources->pdata[i])->uri);
    return uris;
}

void mirrors_free(Mirrors *mirrors)
{
    g_free(mirrors->host_sources);
    g_free(mirrors->settings);
    g_free(mirrors->guest_sources);
    g_free(mirrors);
}

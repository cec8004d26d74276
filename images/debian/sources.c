/* Both formats are read into the fields of a deb822 stanza, with names in lower case, and judged
 * in that form. */
#include "images/debian/sources.h"

static void source_free(void *data)
{
    Source *source = data;
    g_free(source->uri);
    g_free(source->suite);
    g_free(source);
}

GPtrArray *sources_new(void)
{
    return g_ptr_array_new_with_free_func(source_free);
}

static GStrv split_words(const char *text, const char *separators)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_auto(GStrv) parts = g_strsplit_set(text ? text : "", separators, -1);
    for (GStrv part = parts; *part; part++)
        if (**part)
            g_strv_builder_add(words, *part);
    return g_strv_builder_end(words);
}

static GHashTable *fields_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

static void field_append(GHashTable *fields, const char *name, const char *text)
{
    char *key = g_ascii_strdown(name, -1);
    const char *before = g_hash_table_lookup(fields, key);
    g_hash_table_replace(fields, key, g_strjoin(" ", before ? before : "", text, NULL));
}

static GStrv field_words(GHashTable *fields, const char *name)
{
    return split_words(g_hash_table_lookup(fields, name), " \t\r");
}

static bool field_has(GHashTable *fields, const char *name, const char *word)
{
    g_auto(GStrv) words = split_words(g_hash_table_lookup(fields, name), " \t\r,");
    return g_strv_contains((const char *const *)words, word);
}

static bool field_is_off(GHashTable *fields, const char *name)
{
    return field_has(fields, name, "no") || field_has(fields, name, "false");
}

static bool could_be_debian(GHashTable *fields)
{
    const char *key = g_hash_table_lookup(fields, "signed-by");
    return !field_is_off(fields, "enabled") && field_has(fields, "types", "deb") &&
           field_has(fields, "components", "main") &&
           (!g_hash_table_contains(fields, "architectures") ||
            field_has(fields, "architectures", "amd64")) &&
           (!key || strstr(key, "/debian-archive-"));
}

static void add_suites(GPtrArray *sources, GHashTable *fields, const char *uri)
{
    if (g_str_has_prefix(uri, "cdrom:"))
        return;
    g_auto(GStrv) suites = field_words(fields, "suites");
    for (GStrv suite = suites; *suite; suite++) {
        Source *source = g_new0(Source, 1);
        source->uri = g_strdup(uri);
        source->suite = g_strdup(*suite);
        source->ignore_dates =
            field_is_off(fields, "check-valid-until") || field_is_off(fields, "check-date");
        g_ptr_array_add(sources, source);
    }
}

/* Debian's cloud images name their mirrors this way. */
static void add_mirror_list(GPtrArray *sources, GHashTable *fields, const char *path)
{
    g_autofree char *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    g_auto(GStrv) lines = split_words(text, "\n");
    for (GStrv line = lines; *line; line++) {
        g_auto(GStrv) words = split_words(*line, " \t\r");
        if (words[0] && words[0][0] != '#')
            add_suites(sources, fields, words[0]);
    }
}

static void add_stanza(GPtrArray *sources, GHashTable *fields)
{
    if (!could_be_debian(fields))
        return;
    g_auto(GStrv) uris = field_words(fields, "uris");
    for (GStrv uri = uris; *uri; uri++) {
        if (g_str_has_prefix(*uri, "mirror+file:"))
            add_mirror_list(sources, fields, strchr(*uri, ':') + 1);
        else
            add_suites(sources, fields, *uri);
    }
}

static void parse_options(GHashTable *fields, const char *text)
{
    g_auto(GStrv) options = split_words(text, " \t");
    for (GStrv option = options; *option; option++) {
        g_auto(GStrv) pair = g_strsplit(*option, "=", 2);
        if (pair[1])
            field_append(fields, g_str_equal(pair[0], "arch") ? "architectures" : pair[0], pair[1]);
    }
}

void sources_parse_one_line(GPtrArray *sources, const char *text)
{
    g_autoptr(GRegex) entry =
        g_regex_new("^\\h*(deb)\\h+(?:\\[([^]\\n]*)\\]\\h*)?([^\\s#]+)\\h+([^\\s#]+)\\h+([^#\\n]*)",
                    G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(entry, text, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_auto(GStrv) parts = g_match_info_fetch_all(match);
        g_autoptr(GHashTable) fields = fields_new();
        field_append(fields, "types", parts[1]);
        parse_options(fields, parts[2]);
        field_append(fields, "uris", parts[3]);
        field_append(fields, "suites", parts[4]);
        field_append(fields, "components", parts[5]);
        add_stanza(sources, fields);
    }
}

void sources_parse_deb822(GPtrArray *sources, const char *text)
{
    g_autoptr(GHashTable) fields = fields_new();
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    const char *name = "";
    for (GStrv next = lines; *next; next++) {
        char *line = g_strchomp(*next);
        char *colon = strchr(line, ':');
        if (!*line) {
            add_stanza(sources, fields);
            g_hash_table_remove_all(fields);
        } else if (g_ascii_isspace(*line)) {
            field_append(fields, name, line);
        } else if (*line != '#' && colon) {
            *colon = '\0';
            name = line;
            field_append(fields, name, colon + 1);
        }
    }
    add_stanza(sources, fields);
}

static void add_source(GPtrArray *sources, const Source *model, const char *uri_suffix,
                       const char *release, const char *suffix, bool is_guess)
{
    g_autofree char *uri = g_strdup(model->uri);
    if (*uri_suffix && g_str_has_suffix(uri, "/"))
        uri[strlen(uri) - 1] = '\0';
    const Source source = {g_strconcat(uri, uri_suffix, NULL), g_strconcat(release, suffix, NULL),
                           model->ignore_dates, is_guess};
    g_ptr_array_add(sources, g_memdup2(&source, sizeof source));
}

static void add_mirror(GPtrArray *sources, const Source *model, const char *release)
{
    add_source(sources, model, "", release, "", false);
    add_source(sources, model, "", release, "-updates", true);
    add_source(sources, model, "-security", release, "-security", true);
    add_source(sources, model, "", release, "-security", true);
}

void sources_add_mirror(GPtrArray *sources, const char *uri, const char *release)
{
    add_mirror(sources, &(Source){.uri = (char *)uri}, release);
}

static bool is_debian_release(const char *name, const char *host_release)
{
    static const char *const codenames[] = {"bullseye", "bookworm", "trixie", "forky", "sid", NULL};
    static const char *const aliases[] = {"oldstable", "stable", "testing", "unstable", NULL};
    return g_strv_contains(codenames, name) ||
           (host_release && (g_str_equal(name, host_release) || g_strv_contains(aliases, name)));
}

/* Adds the listed sources of `release` itself, or else those of Debian's other releases. */
static void add_listed(GPtrArray *sources, const GPtrArray *listed, const char *release,
                       const char *host_release, bool of_others)
{
    for (guint i = 0; i < listed->len; i++) {
        const Source *source = listed->pdata[i];
        g_autofree char *name = g_strndup(source->suite, strcspn(source->suite, "-"));
        const char *suffix = source->suite + strlen(name);
        if (g_str_equal(name, release) == of_others || !is_debian_release(name, host_release))
            continue;
        if (of_others && !*suffix)
            add_mirror(sources, source, release);
        else
            add_source(sources, source, "", release, suffix, false);
    }
}

GPtrArray *sources_for_release(const GPtrArray *listed, const char *release,
                               const char *host_release)
{
    GPtrArray *sources = sources_new();
    add_listed(sources, listed, release, host_release, false);
    add_listed(sources, listed, release, host_release, true);
    return sources;
}

static char *format_line(const Source *source, const char *scheme, const char *rest)
{
    return g_strdup_printf("deb [signed-by=" DEBIAN_KEYRING "%s] %s%s %s main\n",
                           source->ignore_dates ? " check-date=no" : "", scheme, rest,
                           source->suite);
}

char *source_format_for_host(const Source *source)
{
    /* With "file:", apt would hand dpkg paths that do not exist inside the new system. */
    if (g_str_has_prefix(source->uri, "file:"))
        return format_line(source, "copy:", source->uri + strlen("file:"));
    return format_line(source, "", source->uri);
}

char *source_format_for_guest(const Source *source)
{
    const char *scheme = g_str_has_prefix(source->uri, "https:") ? "https://" : "http://";
    if (!g_str_has_prefix(source->uri, scheme))
        return g_strdup("");
    const char *rest = source->uri + strlen(scheme);
    const char *at = memrchr(rest, '@', strcspn(rest, "/"));
    return format_line(source, scheme, at ? at + 1 : rest);
}

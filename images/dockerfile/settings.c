/* The instructions that change an image's settings, and not its disk. */
#include "images/dockerfile/planner.h"
#include "images/dockerfile/words.h"

static bool check_variable_name(const char *name, GError **error)
{
    return (*name && !strchr(name, '=')) ||
           fail(error, TINE_ERROR_INVALID, "'%.200s' cannot be the name of a variable", name);
}

static bool declare(Planner *planner, const char *word, GError **error)
{
    const Dockerfile *dockerfile = planner->dockerfile;
    g_auto(GStrv) pair = g_strsplit(word, "=", 2);
    g_autofree char *name = planner_expand(planner, pair[0], error);
    if (!name || !check_variable_name(name, error))
        return false;
    const char *value = g_environ_getenv(dockerfile->arguments, name);
    g_autofree char *fallback = NULL;
    if (!value && pair[1]) {
        value = fallback = planner_expand(planner, pair[1], error);
        if (!fallback)
            return false;
    }
    if (!value)
        value = g_environ_getenv(dockerfile->globals, name);
    if (value)
        planner->declared = g_environ_setenv(planner->declared, name, value, true);
    return true;
}

bool apply_arg(Planner *planner, const char *arguments, GError **error)
{
    g_auto(GStrv) words = words_split(arguments, planner->dockerfile->escape);
    for (GStrv word = words; *word; word++)
        if (!declare(planner, *word, error))
            return false;
    return true;
}

typedef bool (*PairFunc)(ImageSettings *settings, const char *key, const char *value,
                         GError **error);

static bool take_pair(Planner *planner, const char *key_word, const char *value_word, PairFunc take,
                      GError **error)
{
    g_autofree char *key = planner_expand(planner, key_word, error);
    g_autofree char *value = key ? planner_expand(planner, value_word, error) : NULL;
    return value && take(planner->settings, key, value, error);
}

/* Either KEY=VALUE any number of times, or a key and then the rest of the line. */
static bool take_pairs(Planner *planner, const char *arguments, PairFunc take, GError **error)
{
    g_auto(GStrv) words = words_split(arguments, planner->dockerfile->escape);
    if (!strchr(words[0], '=') && words[1]) {
        g_autofree char *rest = g_strchug(g_strdup(arguments + strlen(words[0])));
        if (g_str_has_prefix(rest, "= "))
            return fail(error, TINE_ERROR_INVALID, "write KEY=VALUE with no space around the =");
        return take_pair(planner, words[0], rest, take, error);
    }
    for (GStrv word = words; *word; word++) {
        g_auto(GStrv) pair = g_strsplit(*word, "=", 2);
        if (!pair[1])
            return fail(error, TINE_ERROR_INVALID, "'%.200s' is not KEY=VALUE", *word);
        if (!take_pair(planner, pair[0], pair[1], take, error))
            return false;
    }
    return true;
}

static bool set_variable(ImageSettings *settings, const char *name, const char *value,
                         GError **error)
{
    if (!check_variable_name(name, error))
        return false;
    settings->environment = g_environ_setenv(settings->environment, name, value, true);
    return true;
}

bool apply_env(Planner *planner, const char *arguments, GError **error)
{
    return take_pairs(planner, arguments, set_variable, error);
}

static bool set_label(ImageSettings *settings, const char *key, const char *value, GError **error)
{
    if (!*key)
        return fail(error, TINE_ERROR_INVALID, "a label needs a key");
    g_hash_table_replace(settings->labels, g_strdup(key), g_strdup(value));
    return true;
}

bool apply_label(Planner *planner, const char *arguments, GError **error)
{
    return take_pairs(planner, arguments, set_label, error);
}

static bool is_port(const char *text)
{
    return g_ascii_string_to_unsigned(text, 10, 1, G_MAXUINT16, NULL, NULL);
}

/* A range stays one entry, such as 8000-8010/tcp. */
static bool expose(ImageSettings *settings, const char *word, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(word, -1);
    g_auto(GStrv) parts = g_strsplit(lower, "/", 2);
    g_auto(GStrv) ends = g_strsplit(parts[0], "-", 2);
    const char *protocol = parts[1] ?: "tcp";
    if (!ends[0] || !is_port(ends[0]) || (ends[1] && !is_port(ends[1])) ||
        !g_strv_contains((const char *const[]){"tcp", "udp", "sctp", NULL}, protocol))
        return fail(error, TINE_ERROR_INVALID, "'%.200s' is not a port, such as 80 or 53/udp",
                    word);

    g_autofree char *port = g_strconcat(parts[0], "/", protocol, NULL);
    size_t count = 0;
    for (; settings->exposed_ports && settings->exposed_ports[count]; count++)
        if (g_str_equal(settings->exposed_ports[count], port))
            return true;
    settings->exposed_ports = g_renew(char *, settings->exposed_ports, count + 2);
    settings->exposed_ports[count] = g_steal_pointer(&port);
    settings->exposed_ports[count + 1] = NULL;
    return true;
}

bool apply_expose(Planner *planner, const char *arguments, GError **error)
{
    g_autofree char *expanded = planner_expand(planner, arguments, error);
    if (!expanded)
        return false;
    g_auto(GStrv) words = words_split(expanded, planner->dockerfile->escape);
    for (GStrv word = words; *word; word++)
        if (!expose(planner->settings, *word, error))
            return false;
    return true;
}

bool apply_user(Planner *planner, const char *arguments, GError **error)
{
    char *user = planner_expand(planner, arguments, error);
    if (!user)
        return false;
    g_free(planner->settings->user);
    planner->settings->user = user;
    return !strpbrk(user, " \t") ||
           fail(error, TINE_ERROR_INVALID, "USER takes one name or number, and perhaps :GROUP");
}

GStrv command_words(const char *arguments)
{
    return words_from_json(arguments)
               ?: g_strdupv((char *[]){"/bin/sh", "-c", (char *)arguments, NULL});
}

bool apply_entrypoint(Planner *planner, const char *arguments, GError **error)
{
    ImageSettings *settings = planner->settings;
    g_strfreev(settings->entrypoint);
    settings->entrypoint = command_words(arguments);
    /* The base's command was meant for the base's entrypoint. */
    if (!planner->has_command)
        g_clear_pointer(&settings->command, g_strfreev);
    return true;
}

bool apply_cmd(Planner *planner, const char *arguments, GError **error)
{
    g_strfreev(planner->settings->command);
    planner->settings->command = command_words(arguments);
    planner->has_command = true;
    return true;
}

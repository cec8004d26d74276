/* The instructions that change an image's disk. */
#include <sys/stat.h>

#include "images/dockerfile/planner.h"
#include "images/dockerfile/wildcard.h"
#include "images/dockerfile/words.h"

/* These reach RUN without an ARG. */
static const char *const proxy_names[] = {
    "HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY",
    "http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy",
};

static char *path_from_directory(const Planner *planner, const char *path)
{
    g_autofree char *directory = path_join_clean("/", planner->settings->directory);
    return path_join_clean(directory, path);
}

bool apply_run(Planner *planner, const char *arguments, GError **error)
{
    Step *step = planner->step;
    step->kind = STEP_RUN;
    step->words = command_words(arguments);
    step->path = path_from_directory(planner, ".");
    step->user = g_strdup(planner->settings->user);
    step->environment = g_strdupv(planner->variables);
    for (size_t i = 0; i < G_N_ELEMENTS(proxy_names); i++) {
        const char *value = g_environ_getenv(planner->dockerfile->arguments, proxy_names[i]);
        if (value && !g_environ_getenv(step->environment, proxy_names[i]))
            step->proxies = g_environ_setenv(step->proxies, proxy_names[i], value, true);
    }
    return step->words[0] || fail(error, TINE_ERROR_INVALID, "RUN needs a command");
}

static bool take_copy_flag(Planner *planner, const char *flag, GError **error)
{
    Step *step = planner->step;
    g_autofree char *value = planner_expand(planner, strchr(flag, '=') + 1, error);
    if (!value)
        return false;
    if (g_str_has_prefix(flag, "--chown=")) {
        g_free(step->user);
        step->user = g_steal_pointer(&value);
        return true;
    }
    guint64 mode;
    if (!g_ascii_string_to_unsigned(value, 8, 0, ALLPERMS, &mode, NULL))
        return fail(error, TINE_ERROR_INVALID, "--chmod takes an octal mode, such as 755");
    step->mode = (int)mode;
    return true;
}

static bool expand_paths(Planner *planner, GStrv paths, GError **error)
{
    for (GStrv path = paths; *path; path++) {
        char *expanded = planner_expand(planner, *path, error);
        if (!expanded)
            return false;
        g_free(*path);
        *path = expanded;
        if (!*expanded)
            return fail(error, TINE_ERROR_INVALID, "one of COPY's paths is empty");
    }
    return true;
}

bool apply_copy(Planner *planner, const char *arguments, GError **error)
{
    Step *step = planner->step;
    char escape = planner->dockerfile->escape;
    step->kind = STEP_COPY;
    step->user = g_strdup("");
    for (;;) {
        g_autofree char *flag = flag_take(&arguments, escape);
        if (!flag)
            break;
        if (!take_copy_flag(planner, flag, error))
            return false;
    }
    step->words = words_from_json(arguments) ?: words_split(arguments, escape);
    unsigned count = g_strv_length(step->words);
    if (count < 2)
        return fail(error, TINE_ERROR_INVALID, "COPY needs a source and a destination");
    if (!expand_paths(planner, step->words, error))
        return false;

    g_autofree char *destination = g_steal_pointer(&step->words[count - 1]);
    step->path = path_from_directory(planner, destination);
    step->into_folder = g_regex_match_simple("(^|/)\\.{0,2}\\z", destination, G_REGEX_RAW, 0);
    return true;
}

bool apply_workdir(Planner *planner, const char *arguments, GError **error)
{
    Step *step = planner->step;
    g_autofree char *path = planner_expand(planner, arguments, error);
    if (!path)
        return false;
    step->kind = STEP_COPY;
    step->words = g_new0(char *, 1);
    step->path = path_from_directory(planner, path);
    step->user = g_strdup(planner->settings->user);
    step->into_folder = true;
    g_free(planner->settings->directory);
    planner->settings->directory = g_strdup(step->path);
    return true;
}

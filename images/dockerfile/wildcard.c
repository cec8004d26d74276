#include "images/dockerfile/wildcard.h"

char *path_join_clean(const char *base, const char *path)
{
    char *clean = g_canonicalize_filename(path, base);
    /* POSIX lets two slashes at the start mean something else, so GLib keeps them. */
    if (g_str_has_prefix(clean, "//"))
        memmove(clean, clean + 1, strlen(clean));
    return clean;
}

bool path_climbs_out(const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    int depth = 0;
    for (GStrv name = names; *name && depth >= 0; name++)
        depth += g_str_equal(*name, "..") ? -1 : **name && !g_str_equal(*name, ".");
    return depth < 0;
}

/* These translate what is at `at`, and return what follows it, or NULL if it is cut short. */

static const char *translate_literal(GString *regex, const char *at)
{
    at += *at == '\\';
    if (!*at)
        return NULL;
    g_string_append_printf(regex, "\\x{%x}", g_utf8_get_char(at));
    return g_utf8_next_char(at);
}

static const char *translate_set(GString *regex, const char *at)
{
    bool negated = *++at == '^';
    g_string_append(regex, negated ? "[^/" : "[");
    at += negated;
    do {
        at = translate_literal(regex, at);
        if (at && at[0] == '-' && at[1] != ']')
            at = translate_literal(g_string_append_c(regex, '-'), at + 1);
    } while (at && *at != ']');
    g_string_append_c(regex, ']');
    return at ? at + 1 : NULL;
}

static const char *translate(GString *regex, const char *at)
{
    static const char *const stars[][2] = {
        {"**/", "(?:.*/)?"}, {"**", ".*"}, {"*", "[^/]*"}, {"?", "[^/]"}};
    for (size_t i = 0; i < G_N_ELEMENTS(stars); i++) {
        if (g_str_has_prefix(at, stars[i][0])) {
            g_string_append(regex, stars[i][1]);
            return at + strlen(stars[i][0]);
        }
    }
    return *at == '[' ? translate_set(regex, at) : translate_literal(regex, at);
}

GRegex *wildcard_compile(const char *pattern, GError **error)
{
    g_autofree char *valid = g_utf8_make_valid(pattern, -1);
    g_autoptr(GString) regex = g_string_new("^");
    const char *at = valid;
    while (at && *at)
        at = translate(regex, at);
    g_string_append(regex, "(?:/|\\z)");
    GRegex *wildcard = at ? g_regex_new(regex->str, G_REGEX_DOTALL, 0, NULL) : NULL;
    if (!wildcard)
        fail(error, TINE_ERROR_INVALID, "the pattern '%.200s' is malformed", valid);
    return wildcard;
}

bool wildcard_matches(const GRegex *wildcard, const char *path)
{
    g_autofree char *valid = g_utf8_make_valid(path, -1);
    return g_regex_match(wildcard, valid, 0, NULL);
}

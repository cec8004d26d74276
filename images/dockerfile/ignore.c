#include "images/dockerfile/ignore.h"

#include "images/dockerfile/lines.h"
#include "images/dockerfile/wildcard.h"

typedef struct {
    GRegex *wildcard;
    char *prefix; /* of the pattern, up to its first wildcard */
    bool is_exception;
} Pattern;

struct Ignore {
    GArray *patterns;
};

static void pattern_clear(void *data)
{
    Pattern *pattern = data;
    g_regex_unref(pattern->wildcard);
    g_free(pattern->prefix);
}

static bool add_line(Ignore *ignore, char *line, GError **error)
{
    if (*line == '#' || !*g_strstrip(line))
        return true;
    Pattern pattern = {.is_exception = *line == '!'};
    line = g_strchug(line + pattern.is_exception);
    if (!*line)
        return fail(error, TINE_ERROR_INVALID, "'!' needs a pattern after it");
    g_autofree char *clean = path_join_clean("/", line);
    /* Neither the context as a whole nor anything outside it can be left out. */
    if (!clean[1] || path_climbs_out(line))
        return true;
    pattern.wildcard = wildcard_compile(clean + 1, error);
    if (!pattern.wildcard)
        return false;
    pattern.prefix = g_strndup(clean + 1, strcspn(clean + 1, WILDCARD_CHARACTERS));
    g_array_append_val(ignore->patterns, pattern);
    return true;
}

Ignore *ignore_parse(const void *text, size_t size, GError **error)
{
    g_auto(GStrv) lines = lines_split(text, size, error);
    if (!lines)
        return NULL;
    g_autoptr(Ignore) ignore = g_new(Ignore, 1);
    ignore->patterns = g_array_new(false, false, sizeof(Pattern));
    g_array_set_clear_func(ignore->patterns, pattern_clear);
    for (unsigned i = 0; lines[i]; i++) {
        if (!add_line(ignore, lines[i], error)) {
            fail_on_line(error, i + 1);
            return NULL;
        }
    }
    return g_steal_pointer(&ignore);
}

void ignore_free(Ignore *ignore)
{
    g_array_unref(ignore->patterns);
    g_free(ignore);
}

bool ignore_excludes(const Ignore *ignore, const char *path)
{
    for (unsigned i = ignore->patterns->len; i-- > 0;) {
        const Pattern *pattern = &g_array_index(ignore->patterns, Pattern, i);
        if (g_str_has_prefix(path, pattern->prefix) && wildcard_matches(pattern->wildcard, path))
            return !pattern->is_exception;
    }
    return false;
}

bool ignore_may_except_within(const Ignore *ignore, const char *folder)
{
    g_autofree char *inside = g_strconcat(folder, "/", NULL);
    for (unsigned i = ignore->patterns->len; i-- > 0;) {
        const Pattern *pattern = &g_array_index(ignore->patterns, Pattern, i);
        if (!pattern->is_exception && wildcard_matches(pattern->wildcard, folder))
            return false;
        if (pattern->is_exception && (g_str_has_prefix(inside, pattern->prefix) ||
                                      g_str_has_prefix(pattern->prefix, inside)))
            return true;
    }
    return false;
}

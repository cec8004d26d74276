#include "images/dockerfile/words.h"

#include <jansson.h>

#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"

enum {
    /* Linux takes no longer argument or variable. */
    MAX_WORD_BYTES = 128 * 1024,
    MAX_NESTING = 32,
};

size_t word_length(const char *text, char escape)
{
    const char *at = text;
    for (char quote = '\0'; *at && (quote || !g_ascii_isspace(*at)); at++) {
        if (*at == escape && quote != '\'' && at[1])
            at++;
        else if (*at == quote)
            quote = '\0';
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
    }
    return at - text;
}

GStrv words_split(const char *text, char escape)
{
    GPtrArray *words = g_ptr_array_new();
    for (size_t length; *text; text += MAX(length, 1)) {
        length = word_length(text, escape);
        if (length > 0)
            g_ptr_array_add(words, g_strndup(text, length));
    }
    g_ptr_array_add(words, NULL);
    return (GStrv)g_ptr_array_free(words, false);
}

/* Expansion. Each function reads on from `at`, and adds what that stands for to `out`. */

typedef struct {
    const char *at;
    char escape;
    GStrv variables;
    unsigned depth;
} Expansion;

static bool expand_until(Expansion *expansion, char end, GString *out, GError **error);

static char *take_name(Expansion *expansion)
{
    const char *at = expansion->at;
    size_t length = strspn(at, g_ascii_isdigit(*at) ? G_CSET_DIGITS : NAME_CHARACTERS);
    if (length == 0 && *at && strchr("@*#?-$!", *at))
        length = 1; /* a shell's own, which is never set */
    expansion->at += length;
    return g_strndup(at, length);
}

/* What follows the name in ${NAME:-word} and its kin. */
static bool expand_alternative(Expansion *expansion, const char *name, const char *value,
                               GString *out, GError **error)
{
    bool empty_is_unset = *expansion->at == ':';
    char operation = expansion->at[empty_is_unset];
    if (!operation)
        return fail(error, TINE_ERROR_INVALID, "a } is missing");
    if (!*name || !strchr("-+?", operation))
        return fail(error, TINE_ERROR_INVALID,
                    "only ${NAME} and its forms with :- :+ :? - + and ? are supported");
    expansion->at += empty_is_unset + 1;
    g_autoptr(GString) word = g_string_new(NULL);
    if (!expand_until(expansion, '}', word, error))
        return false;

    bool is_set = value && (*value || !empty_is_unset);
    if (operation == '?' && !is_set)
        return fail(error, TINE_ERROR_INVALID, "%.200s: %.200s", name,
                    word->len ? word->str : "it needs a value");
    if (operation == '+')
        g_string_append(out, is_set ? word->str : "");
    else
        g_string_append(out, is_set ? value : word->str);
    return true;
}

static bool expand_variable(Expansion *expansion, GString *out, GError **error)
{
    bool braced = *expansion->at == '{';
    expansion->at += braced;
    g_autofree char *name = take_name(expansion);
    const char *value = *name ? g_environ_getenv(expansion->variables, name) : "$";
    if (braced && (!*name || *expansion->at != '}'))
        return expand_alternative(expansion, name, value, out, error);
    expansion->at += braced;
    g_string_append(out, value ?: "");
    return true;
}

/* Between double quotes, the escape character stands for itself before any but these three. */
static void expand_escape(Expansion *expansion, bool quoted, GString *out)
{
    char next = *expansion->at;
    if (quoted && next != '"' && next != '$' && next != expansion->escape)
        g_string_append_c(out, expansion->escape);
    else if (next)
        g_string_append_c(out, *expansion->at++);
}

static bool expand_one(Expansion *expansion, char end, GString *out, GError **error)
{
    char next = *expansion->at++;
    if (end != '\'' && next == '$')
        return expand_variable(expansion, out, error);
    if (end != '\'' && end != '"' && (next == '\'' || next == '"'))
        return expand_until(expansion, next, out, error);
    if (end != '\'' && next == expansion->escape)
        expand_escape(expansion, end == '"', out);
    else
        g_string_append_c(out, next);
    return true;
}

/* `end` is a closing quote or brace, or NUL. */
static bool expand_until(Expansion *expansion, char end, GString *out, GError **error)
{
    if (++expansion->depth > MAX_NESTING)
        return fail(error, TINE_ERROR_INVALID, "its variables are nested too deeply");
    while (*expansion->at != end) {
        if (!*expansion->at)
            return fail(error, TINE_ERROR_INVALID, "a %c is missing", end);
        if (!expand_one(expansion, end, out, error))
            return false;
        if (out->len > MAX_WORD_BYTES)
            return fail(error, TINE_ERROR_INVALID, "a value is longer than 128 KiB");
    }
    expansion->at++;
    expansion->depth--;
    return true;
}

char *word_expand(const char *word, char escape, GStrv variables, GError **error)
{
    Expansion expansion = {word, escape, variables, 0};
    g_autoptr(GString) out = g_string_new(NULL);
    return expand_until(&expansion, '\0', out, error) ? g_strdup(out->str) : NULL;
}

static bool is_end_or_comment(const char *rest)
{
    return !*rest || (g_ascii_isspace(*rest) && rest[strspn(rest, " \t\f\v")] == '#');
}

GStrv words_from_json(const char *text)
{
    json_error_t end;
    json_auto_t *array = json_loads(text, JSON_DISABLE_EOF_CHECK, &end);
    if (!json_is_array(array) || !is_end_or_comment(text + end.position))
        return NULL;
    g_auto(GStrv) words = g_new0(char *, json_array_size(array) + 1);
    for (size_t i = 0; i < json_array_size(array); i++) {
        words[i] = g_strdup(json_string_value(json_array_get(array, i)));
        if (!words[i])
            return NULL;
    }
    return g_steal_pointer(&words);
}

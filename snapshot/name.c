#include "snapshot/name.h"

#include "cow-store/base/text.h"

enum {
    MAX_NAME_LENGTH = 63,
    MAX_NUMBER_DIGITS = 18,
    MAX_QUOTED_BYTES = 80,
};

bool name_check(const char *name, GError **error)
{
    size_t length = strlen(name);
    if (g_ascii_isalnum(name[0]) && length <= MAX_NAME_LENGTH &&
        strspn(name, NAME_CHARACTERS) == length)
        return true;
    g_autofree char *quoted = name_quote(name);
    return fail(error, TINE_ERROR_INVALID,
                "%s cannot be a name: use up to %d letters, digits and - _ . and begin with a "
                "letter or digit",
                quoted, MAX_NAME_LENGTH);
}

char *name_join(const char *stem, const char *suffix)
{
    return g_strdup_printf("%.*s-%s", MAX_NAME_LENGTH - 1 - (int)strlen(suffix), stem, suffix);
}

uint64_t name_number(const char *name, const char *stem)
{
    const char *hyphen = strrchr(name, '-');
    guint64 number = 0;
    if (!hyphen || strlen(hyphen + 1) > MAX_NUMBER_DIGITS ||
        !g_ascii_string_to_unsigned(hyphen + 1, 10, 1, G_MAXUINT64, &number, NULL))
        return 0;
    g_autofree char *joined = name_join(stem, hyphen + 1);
    return g_str_equal(joined, name) ? number : 0;
}

char *name_quote(const char *text)
{
    size_t size = strnlen(text, MAX_QUOTED_BYTES);
    g_autofree char *escaped = text_escape(text, size);
    return g_strdup_printf("'%s%s'", escaped, text[size] ? "..." : "");
}

Kind reference_take_kind(const char **reference)
{
    static const struct {
        const char *prefix;
        Kind kind;
    } prefixes[] = {
        {"vm/", KIND_VM},
        {"snapshot/", KIND_SNAPSHOT},
        {"image/", KIND_IMAGE},
        {"recording/", KIND_RECORDING},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        if (g_str_has_prefix(*reference, prefixes[i].prefix)) {
            *reference += strlen(prefixes[i].prefix);
            return prefixes[i].kind;
        }
    }
    return KIND_ANY;
}

#include "engine/host/settings.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/quantity.h"
#include "cow-store/base/scope.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

enum {
    MAX_FILE_BYTES = 1 << 20,
    MAX_POOL_SIZE = 1000,
    MAX_COUNT = 1000 * 1000,
};

typedef struct Key Key;
struct Key {
    const char *name;
    const char *initial;
    bool (*parse)(const Key *key, const char *text, void *field, GError **error);
    size_t offset;
    const char *unlimited; /* the word for SETTING_UNLIMITED, if it takes one */
    uint64_t least, most;
};

static bool parse_number(const Key *key, const char *text, void *field, GError **error)
{
    return number_parse(text, key->least, key->most, field, error);
}

static bool parse_size(const Key *key, const char *text, void *field, GError **error)
{
    return size_parse(text, field, error);
}

static bool parse_duration(const Key *key, const char *text, void *field, GError **error)
{
    return duration_parse(text, field, error);
}

static bool parse_switch(const Key *key, const char *text, void *field, GError **error)
{
    *(bool *)field = g_str_equal(text, "on");
    return *(bool *)field || g_str_equal(text, "off") ||
           fail(error, TINE_ERROR_INVALID, "'%s' is neither on nor off", text);
}

static bool parse_text(const Key *key, const char *text, void *field, GError **error)
{
    return (*text && g_strlcpy(field, text, key->most) < key->most) ||
           fail(error, TINE_ERROR_INVALID, "its value is %s", *text ? "too long" : "missing");
}

static bool parse_address(const Key *key, const char *text, void *field, GError **error)
{
    *(char *)field = '\0';
    const char *colon = strrchr(text, ':');
    if (colon && colon != text && number_parse(colon + 1, 0, UINT16_MAX, &(uint64_t){0}, NULL))
        return parse_text(key, text, field, error);
    return g_str_equal(text, "none") ||
           fail(error, TINE_ERROR_INVALID,
                "'%s' is neither none nor HOST:PORT, such as 0.0.0.0:8463", text);
}

static bool parse_urls(const Key *key, const char *text, void *field, GError **error)
{
    *(char *)field = '\0';
    if (g_regex_match_simple("^(?:(?:https?://[^\\s/]|file:/)[^\\s#]*+\\s*)+$", text, 0, 0))
        return parse_text(key, text, field, error);
    return g_str_equal(text, "auto") ||
           fail(error, TINE_ERROR_INVALID,
                "its value is neither auto nor URLs, such as http://mirror.example.com/debian");
}

#define FIELD(name) offsetof(Settings, name)

static const Key keys[] = {
    {"store-quota", "none", parse_size, FIELD(store_quota_bytes), .unlimited = "none"},
    {"cache-budget", "4G", parse_size, FIELD(cache_budget_bytes), .unlimited = "none"},
    {"pool-size", "4", parse_number, FIELD(pool_size), .most = MAX_POOL_SIZE},
    {"gc-delay", "30s", parse_duration, FIELD(gc_delay_ms), .unlimited = "never"},
    {"max-vms", "10000", parse_number, FIELD(max_vms), .least = 1, .most = MAX_COUNT},
    {"max-running-vms", "2000", parse_number, FIELD(max_running_vms), .least = 1,
     .most = MAX_COUNT},
    {"max-forks", "1000", parse_number, FIELD(max_forks), .least = 1, .most = MAX_COUNT},
    {"memory-check", "on", parse_switch, FIELD(memory_check), .unlimited = NULL},
    {"memory-reserve", "256M", parse_size, FIELD(memory_reserve_bytes), .unlimited = NULL},
    {"debian-mirror", "auto", parse_urls, FIELD(debian_mirror), .most = PATH_MAX},
    {"listen", "none", parse_address, FIELD(listen), .most = sizeof(Settings){0}.listen},
    {"tls-certificate", "tls/certificate.pem", parse_text, FIELD(tls_certificate),
     .most = PATH_MAX},
    {"tls-key", "tls/key.pem", parse_text, FIELD(tls_key), .most = PATH_MAX},
};

static const Key *key_find(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (g_str_equal(keys[i].name, name))
            return &keys[i];
    return NULL;
}

static bool key_set(const Key *key, const char *text, Settings *settings, GError **error)
{
    void *field = (char *)settings + key->offset;
    if (!key->unlimited)
        return key->parse(key, text, field, error);
    *(uint64_t *)field = SETTING_UNLIMITED;
    g_autoptr(GError) cause = NULL;
    return g_str_equal(text, key->unlimited) || key->parse(key, text, field, &cause) ||
           fail(error, TINE_ERROR_INVALID, "%s; '%s' turns it off", cause->message, key->unlimited);
}

static bool fail_unknown_key(const char *name, GError **error)
{
    g_autoptr(GString) known = g_string_new(keys[0].name);
    for (size_t i = 1; i < G_N_ELEMENTS(keys); i++)
        g_string_append_printf(known, ", %s", keys[i].name);
    return fail(error, TINE_ERROR_INVALID, "there is no setting '%s'; the settings are %s", name,
                known->str);
}

/* Errors quote a line's words, so those must be fit for a terminal. */
static bool is_plain_text(const char *text, size_t size)
{
    if (!g_utf8_validate_len(text, size, NULL))
        return false;
    for (const char *each = text; each < text + size; each = g_utf8_next_char(each))
        if (g_unichar_iscntrl(g_utf8_get_char(each)) && *each != '\t')
            return false;
    return true;
}

typedef struct {
    Settings *settings;
    unsigned line;
    unsigned set_on_line[G_N_ELEMENTS(keys)];
} Parser;

/* A comment begins at a '#' that begins a word, so that a value may contain one. */
static size_t length_without_comment(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] == '#' && (i == 0 || g_ascii_isspace(text[i - 1])))
            return i;
    return size;
}

static bool parse_line(Parser *parser, const char *text, size_t size, GError **error)
{
    g_autoptr(GString) spaced = g_string_new_len(text, (gssize)size);
    g_string_replace(spaced, NO_BREAK_SPACE, " ", 0);
    g_string_truncate(spaced, length_without_comment(spaced->str, spaced->len));
    if (!is_plain_text(spaced->str, spaced->len))
        return fail(error, TINE_ERROR_INVALID, "the line is not plain text in UTF-8");
    const char *line = g_strstrip(spaced->str);
    if (!*line)
        return true;
    g_auto(GStrv) parts = g_strsplit(line, "=", 2);
    if (!parts[1])
        return fail(error, TINE_ERROR_INVALID, "'%s' is not of the form 'key = value'", line);

    const Key *key = key_find(g_strstrip(parts[0]));
    if (!key)
        return fail_unknown_key(parts[0], error);
    unsigned *earlier = &parser->set_on_line[key - keys];
    if (*earlier)
        return fail(error, TINE_ERROR_INVALID, "%s is already set on line %u", key->name, *earlier);
    *earlier = parser->line;
    const char *value = g_strstrip(parts[1]);
    if (*value == '"' || *value == '\'')
        return fail(error, TINE_ERROR_INVALID, "%s: write its value without quotes", key->name);
    return key_set(key, value, parser->settings, error) || fail_context(error, "%s", key->name);
}

bool settings_parse(const char *path, const char *text, size_t size, Settings *settings,
                    GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        key_set(&keys[i], keys[i].initial, settings, NULL);

    Parser parser = {.settings = settings};
    size_t mark = strlen(BYTE_ORDER_MARK);
    size_t start = size >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
    while (start < size) {
        size_t end = start;
        while (end < size && text[end] != '\n' && text[end] != '\r')
            end++;
        parser.line++;
        if (!parse_line(&parser, text + start, end - start, error))
            return fail_context(error, "%s:%u", path, parser.line);
        start = end + (size - end >= 2 && memcmp(text + end, "\r\n", 2) == 0 ? 2 : 1);
    }
    return true;
}

/* A link to nothing is an error: whoever made it meant there to be settings. */
static bool load_file(const char *path, Settings *settings, GError **error)
{
    struct stat status;
    if (lstat(path, &status) < 0 && errno == ENOENT)
        return settings_parse(path, "", 0, settings, error);
    auto_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot open %s", path);
    if (!S_ISREG(status.st_mode) || status.st_size > MAX_FILE_BYTES)
        return fail(error, TINE_ERROR_INVALID, "%s is not a regular file of at most 1 MiB", path);
    size_t size = (size_t)status.st_size;
    g_autofree char *text = g_malloc(size + 1);
    if (!file_read_at(fd, text, size, 0))
        return fail_errno(error, "cannot read %s", path);
    return settings_parse(path, text, size, settings, error);
}

bool settings_load(const char *home, Settings *settings, GError **error)
{
    g_autofree char *path = g_build_filename(home, SETTINGS_FILE, NULL);
    if (!load_file(path, settings, error))
        return false;
    const char *pool_size = g_getenv("TINE_POOL_SIZE");
    return !pool_size || !*pool_size ||
           key_set(key_find("pool-size"), pool_size, settings, error) ||
           fail_context(error, "TINE_POOL_SIZE");
}

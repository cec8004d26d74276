#include "grpc-api/clients/sandbox/credentials.h"

#include <string.h>

#include "cow-store/base/file.h"
#include "images/git/repository.h"

#define CONFIG_PATH "(^|/)config(\\.worktree)?$"
#define OTHER_PATH "(^|/)(FETCH_HEAD|[^/]*credentials)$"

/* Other tools keep their settings there too, under names that cannot be listed. */
#define SECRET_SETTING \
    "^(credential|http)\\.|^[^\\n]*\\.[^.\\n]*(auth(?!or)|(?<!signing)key|pass|secret|token)" \
    "[^.\\n]*(\\n|$)|authorization:"

/* Over HTTP a token may pose as the user, or be in the query. SSH needs its user's name. */
#define WEB_LOGIN "\\b(https?|ftps?|socks\\w*)://\\K[^/\\s]*@"
#define WEB_QUERY "\\bhttps?://[^?\\s]*\\K\\?\\S*"
#define PASSWORD "://[^/\\s:@]*\\K:[^/\\s]*(?=@)"

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

/* A repository or a submodule may be called "logs" too, but only a git directory has a HEAD. */
static bool is_reflog(const char *path)
{
    for (const char *logs = path; (logs = strstr(logs, "/logs/")); logs++) {
        g_autofree char *head = g_strdup_printf("%.*s/HEAD", (int)(logs - path), path);
        if (matches("^/logs/(HEAD$|refs/)", logs) &&
            g_file_test(head, G_FILE_TEST_IS_REGULAR | G_FILE_TEST_IS_SYMLINK))
            return true;
    }
    return false;
}

bool credentials_may_be_in(const char *path)
{
    return matches(CONFIG_PATH "|" OTHER_PATH, path) || is_reflog(path);
}

static char *clean_urls(const char *text)
{
    char *clean = g_strdup(text);
    for (const char **part = (const char *[]){WEB_LOGIN, WEB_QUERY, PASSWORD, NULL}; *part;
         part++) {
        g_autoptr(GRegex) regex = g_regex_new(*part, G_REGEX_RAW | G_REGEX_CASELESS, 0, NULL);
        g_autofree char *before = clean;
        clean = g_regex_replace_literal(regex, before, -1, 0, "", 0, NULL) ?: g_strdup("");
    }
    return clean;
}

static void append_quoted(GString *config, const char *text)
{
    g_autofree char *clean = clean_urls(text);
    g_string_append_c(config, '"');
    for (const char *each = clean; *each; each++) {
        if (strchr("\"\\\n", *each))
            g_string_append_c(config, '\\');
        g_string_append_c(config, *each == '\n' ? 'n' : *each);
    }
    g_string_append_c(config, '"');
}

/* `setting` is SECTION[.SUBSECTION].NAME, and perhaps a newline and a value. It is cut up. */
static void append_setting(GString *config, char *setting, const char **last_section)
{
    char *value = strchr(setting, '\n');
    if (value)
        *value++ = '\0';
    char *name = strrchr(setting, '.');
    if (!name)
        return;
    *name++ = '\0';
    if (!g_str_equal(setting, *last_section)) {
        size_t length = strcspn(setting, ".");
        g_string_append_printf(config, "[%.*s%s", (int)length, setting, setting[length] ? " " : "");
        if (setting[length])
            append_quoted(config, setting + length + 1);
        g_string_append(config, "]\n");
        *last_section = setting;
    }
    g_string_append_printf(config, "\t%s%s", name, value ? " = " : "");
    if (value)
        append_quoted(config, value);
    g_string_append_c(config, '\n');
}

/* It is written anew from what git reads in it, so an old login in a comment goes too. */
static GString *clean_config(const char *text, size_t size, GError **error)
{
    g_autoptr(GString) input = g_string_new_len(text, (gssize)size);
    const char *arguments[] = {"config", "--file", "-", "--no-includes", "--list", "-z", NULL};
    g_auto(GStrv) settings = repository_run(NULL, arguments, input, error);
    if (!settings)
        return NULL;
    GString *config = g_string_new(NULL);
    const char *last_section = "";
    for (char **setting = settings; *setting; setting++)
        if (!matches(SECRET_SETTING, *setting))
            append_setting(config, *setting, &last_section);
    return config;
}

/* A crash can leave NULs in a log. */
static GString *clean_log(const char *text, size_t size)
{
    GString *log = g_string_new(NULL);
    for (const char *piece = text; piece < text + size;) {
        g_autofree char *clean = *piece ? clean_urls(piece) : NULL;
        g_string_append_len(log, clean ?: "", clean ? -1 : 1);
        piece += MAX(strlen(piece), 1);
    }
    return log;
}

GString *credentials_load_without(const char *path, GError **error)
{
    size_t size;
    g_autofree char *text = file_load(path, &size, error);
    if (!text)
        return NULL;
    /* A branch may be called "config" too. */
    if (!matches(CONFIG_PATH, path) || !matches("(^|[\\n\\xbf])\\s*[[#;]", text))
        return clean_log(text, size);
    GString *config = clean_config(text, size, error);
    if (!config)
        fail_context(error, "cannot read %s", path);
    return config;
}

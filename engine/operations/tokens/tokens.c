/* The file is a GKeyFile with a group for each token. A token is 256 random bits, so a plain hash
 * is enough, and hashes need not be compared in constant time. */
#include "engine/operations/tokens/tokens.h"

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "snapshot/name.h"

#define TOKENS_FILE "tokens"
#define PREFIX "tine_"

enum {
    MAX_TOKENS = 1000
};

struct Tokens {
    char *path;
    pthread_mutex_t write_lock; /* held while the file is written; taken before `lock` */
    pthread_mutex_t lock;
    GKeyFile *file; /* replaced under both locks, so either allows reading */
};

Tokens *tokens_open(const char *home, GError **error)
{
    g_autofree char *path = g_build_filename(home, TOKENS_FILE, NULL);
    g_autoptr(GKeyFile) file = g_key_file_new();
    g_autoptr(GError) cause = NULL;
    if (!g_key_file_load_from_file(file, path, G_KEY_FILE_NONE, &cause) &&
        !g_error_matches(cause, G_FILE_ERROR, G_FILE_ERROR_NOENT)) {
        fail(error, TINE_ERROR_DAMAGED, "cannot read %s (%s); removing it revokes every token",
             path, cause->message);
        return NULL;
    }
    Tokens *tokens = g_new(Tokens, 1);
    *tokens = (Tokens){g_steal_pointer(&path), PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
                       g_steal_pointer(&file)};
    return tokens;
}

void tokens_free(Tokens *tokens)
{
    g_key_file_unref(tokens->file);
    g_free(tokens->path);
    g_free(tokens);
}

/* A token is read-only unless the file says "full". */
static Token token_read(GKeyFile *file, const char *name)
{
    g_autofree char *access = g_key_file_get_value(file, name, "access", NULL);
    Token token = {
        .read_only = g_strcmp0(access, "full") != 0,
        .created_unix_ms = g_key_file_get_int64(file, name, "created-unix-ms", NULL),
    };
    g_strlcpy(token.name, name, sizeof token.name);
    return token;
}

static char *hash_of(const char *text)
{
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

/* These two need the write lock. */

static GKeyFile *draft_new(Tokens *tokens)
{
    size_t size;
    g_autofree char *text = g_key_file_to_data(tokens->file, &size, NULL);
    GKeyFile *draft = g_key_file_new();
    g_key_file_load_from_data(draft, text, size, G_KEY_FILE_NONE, NULL);
    return draft;
}

static bool draft_commit(Tokens *tokens, GKeyFile *draft, GError **error)
{
    size_t size;
    g_autofree char *text = g_key_file_to_data(draft, &size, NULL);
    if (!file_replace(tokens->path, text, size, true, error))
        return false;
    LOCK_SCOPE(&tokens->lock);
    g_key_file_unref(tokens->file);
    tokens->file = g_key_file_ref(draft);
    return true;
}

static bool check_room(GKeyFile *file, const char *name, GError **error)
{
    size_t count;
    g_strfreev(g_key_file_get_groups(file, &count));
    if (g_key_file_has_group(file, name))
        return fail(error, TINE_ERROR_EXISTS, "there is a token named '%s' already", name);
    return count < MAX_TOKENS ||
           fail(error, TINE_ERROR_EXHAUSTED, "there are %d tokens already", MAX_TOKENS);
}

char *tokens_create(Tokens *tokens, const char *given, bool read_only, Token *out, GError **error)
{
    g_autofree char *suffix = id_generate();
    g_autofree char *name = *given ? g_strdup(given) : g_strdup_printf("token-%.8s", suffix);
    LOCK_SCOPE(&tokens->write_lock);
    if (!name_check(name, error) || !check_room(tokens->file, name, error))
        return NULL;

    g_autofree char *first = id_generate();
    g_autofree char *second = id_generate();
    g_autofree char *text = g_strconcat(PREFIX, first, second, NULL);
    g_autofree char *hash = hash_of(text);
    g_autoptr(GKeyFile) draft = draft_new(tokens);
    g_key_file_set_value(draft, name, "sha256", hash);
    g_key_file_set_value(draft, name, "access", read_only ? "read-only" : "full");
    g_key_file_set_int64(draft, name, "created-unix-ms", g_get_real_time() / 1000);
    *out = token_read(draft, name);
    return draft_commit(tokens, draft, error) ? g_steal_pointer(&text) : NULL;
}

bool tokens_remove(Tokens *tokens, const char *name, GError **error)
{
    LOCK_SCOPE(&tokens->write_lock);
    g_autoptr(GKeyFile) draft = draft_new(tokens);
    if (g_key_file_remove_group(draft, name, NULL))
        return draft_commit(tokens, draft, error);
    /* Quote only a valid name: the caller may have passed the secret token by mistake. */
    g_autofree char *quoted = name_check(name, NULL) ? name_quote(name) : g_strdup("so");
    return fail(error, TINE_ERROR_NOT_FOUND, "there is no token named %s; see 'tine token ls'",
                quoted);
}

GArray *tokens_list(Tokens *tokens)
{
    GArray *list = g_array_new(false, false, sizeof(Token));
    LOCK_SCOPE(&tokens->lock);
    g_auto(GStrv) names = g_key_file_get_groups(tokens->file, NULL);
    for (char **name = names; *name; name++) {
        Token token = token_read(tokens->file, *name);
        g_array_append_val(list, token);
    }
    return list;
}

bool tokens_find(Tokens *tokens, const char *text, Token *out)
{
    g_autofree char *hash = hash_of(text);
    LOCK_SCOPE(&tokens->lock);
    g_auto(GStrv) names = g_key_file_get_groups(tokens->file, NULL);
    for (char **name = names; *name; name++) {
        g_autofree char *kept = g_key_file_get_value(tokens->file, *name, "sha256", NULL);
        if (g_strcmp0(kept, hash) == 0) {
            *out = token_read(tokens->file, *name);
            return true;
        }
    }
    return false;
}

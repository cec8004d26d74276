/* A vault is a folder for its owner alone, which docs/internals/formats.md describes. All of it is
 * read at the start, so that a request never waits for the disk. */
#include "engine/network/secrets/vault.h"

#include <string.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "cow-store/base/text.h"
#include "engine/network/secrets/proxy-context.h"

#define FORMAT_LINE "tine-vault 1\n"

enum {
    NAME_BYTES_MAX = 128,
    VALUE_BYTES_MAX = 16 * 1024,
    PLACEHOLDER_DIGITS = 32,
    FORMER_VALUES_MAX = 4,
    /* A shorter one may be an ordinary word that was set by mistake, and is no longer masked. */
    FORMER_VALUE_BYTES_MIN = 8,
};

struct Vault {
    char *directory;
    char *seed_path;
    char *values_path;
    char *seed; /* of the placeholders */
    ProxyContext *proxy_context;

    pthread_mutex_t disk_lock; /* taken first */
    bool on_disk;

    pthread_mutex_t lock; /* never held while the disk works */
    GHashTable *values;
    GHashTable *former_values; /* a name -> GStrv, the latest first */
    Authority *authority;
};

bool secret_check_name(const char *name, GError **error)
{
    size_t length = strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_");
    if (length > 0 && length <= NAME_BYTES_MAX && !name[length] && !g_ascii_isdigit(*name))
        return true;
    /* What follows an equals sign is likely to be a value. */
    size_t shown_size = MIN(strcspn(name, "="), NAME_BYTES_MAX);
    g_autofree char *shown = text_escape(name, shown_size);
    return fail(error, TINE_ERROR_INVALID,
                "'%s%s' cannot name a secret: use up to %d letters, digits and underscores, and "
                "no digit first",
                shown, name[shown_size] ? "..." : "", NAME_BYTES_MAX);
}

static const char *value_find_problem(const char *value, size_t size)
{
    if (size == 0)
        return "is empty";
    if (size > VALUE_BYTES_MAX)
        return "is longer than 16 KiB";
    for (size_t i = 0; i < size; i++)
        if (g_ascii_iscntrl(value[i]))
            return "has a line break or another control character";
    return value[0] == ' ' || value[size - 1] == ' ' ? "begins or ends with a space" : NULL;
}

static bool value_check(const char *name, const char *value, size_t size, GError **error)
{
    const char *fault = value_find_problem(value, size);
    return !fault || fail(error, TINE_ERROR_INVALID,
                          "the value of '%s' cannot stand in an HTTP header: it %s", name, fault);
}

static bool seed_load(Vault *vault, GError **error)
{
    vault->on_disk = g_file_test(vault->seed_path, G_FILE_TEST_EXISTS);
    if (!vault->on_disk) {
        vault->seed = id_generate();
        return true;
    }
    g_autofree char *text = file_load(vault->seed_path, NULL, error);
    if (!text)
        return false;
    if (!g_str_has_prefix(text, FORMAT_LINE))
        return fail(error, TINE_ERROR_UNSUPPORTED, "%s is in a format that this Tine does not know",
                    vault->seed_path);
    vault->seed = g_strchomp(g_strdup(text + strlen(FORMAT_LINE)));
    return id_is_valid(vault->seed) ||
           fail(error, TINE_ERROR_DAMAGED, "%s is damaged", vault->seed_path);
}

/* One bad file must not keep the engine from starting. Its secret counts as not set. */
static void value_load(Vault *vault, const char *name)
{
    g_autofree char *path = g_build_filename(vault->values_path, name, NULL);
    g_autoptr(GError) error = NULL;
    size_t size;
    g_autofree char *value = file_load(path, &size, &error);
    if (value && value_check(name, value, size, &error))
        g_hash_table_insert(vault->values, g_strdup(name), g_steal_pointer(&value));
    else
        g_message("passing over a secret: %s", error->message);
}

static void values_load(Vault *vault)
{
    g_auto(GStrv) names = directory_list(vault->values_path);
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(vault->values_path, *name, NULL);
        if (secret_check_name(*name, NULL))
            value_load(vault, *name);
        else if (g_str_has_suffix(*name, ".new"))
            unlink(path); /* a crash left it, and it would outlive its secret */
    }
}

/* An engine may have died between a change and its sync. Make what is about to be read durable. */
static bool folder_sync(Vault *vault, GError **error)
{
    return !vault->on_disk || !g_file_test(vault->values_path, G_FILE_TEST_EXISTS) ||
           (directory_sync(vault->values_path, error) && directory_sync(vault->directory, error));
}

Vault *vault_open(const char *directory, GError **error)
{
    Vault *vault = g_new0(Vault, 1);
    vault->directory = g_strdup(directory);
    vault->seed_path = g_build_filename(directory, "vault", NULL);
    vault->values_path = g_build_filename(directory, "values", NULL);
    vault->values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    vault->former_values =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_strfreev);
    vault->proxy_context = proxy_context_new();
    pthread_mutex_init(&vault->disk_lock, NULL);
    pthread_mutex_init(&vault->lock, NULL);
    if (!seed_load(vault, error) || !folder_sync(vault, error)) {
        vault_close(vault);
        return NULL;
    }
    values_load(vault);
    return vault;
}

void vault_close(Vault *vault)
{
    proxy_context_free(vault->proxy_context);
    g_clear_pointer(&vault->authority, authority_free);
    g_hash_table_unref(vault->values);
    g_hash_table_unref(vault->former_values);
    pthread_mutex_destroy(&vault->lock);
    pthread_mutex_destroy(&vault->disk_lock);
    g_free(vault->seed);
    g_free(vault->values_path);
    g_free(vault->seed_path);
    g_free(vault->directory);
    g_free(vault);
}

/* Needs the disk lock. */
static bool folder_make(Vault *vault, GError **error)
{
    if (!directory_make(vault->values_path, 0700, error))
        return false;
    if (vault->on_disk && g_file_test(vault->seed_path, G_FILE_TEST_EXISTS))
        return true;
    g_autofree char *text = g_strconcat(FORMAT_LINE, vault->seed, "\n", NULL);
    g_autofree char *parent = g_path_get_dirname(vault->directory);
    vault->on_disk = file_replace(vault->seed_path, text, strlen(text), true, error) &&
                     directory_sync(parent, error);
    return vault->on_disk;
}

/* Needs the lock. Keeps the present value, which is about to go, among the former ones. */
static void value_retire(Vault *vault, const char *name)
{
    const char *value = g_hash_table_lookup(vault->values, name);
    if (!value || strlen(value) < FORMER_VALUE_BYTES_MIN)
        return;
    GStrv earlier = g_hash_table_lookup(vault->former_values, name);
    GStrv kept = g_new0(char *, FORMER_VALUES_MAX + 1);
    kept[0] = g_strdup(value);
    for (size_t count = 1; earlier && *earlier && count < FORMER_VALUES_MAX; earlier++)
        if (!g_str_equal(*earlier, value))
            kept[count++] = g_strdup(*earlier);
    g_hash_table_insert(vault->former_values, g_strdup(name), kept);
}

bool vault_set(Vault *vault, const char *name, const void *value, size_t size, GError **error)
{
    if (!secret_check_name(name, error) || !value_check(name, value, size, error))
        return false;
    g_autofree char *path = g_build_filename(vault->values_path, name, NULL);
    LOCK_SCOPE(&vault->disk_lock);
    if (!folder_make(vault, error) || !file_replace(path, value, size, true, error))
        return false;
    LOCK_SCOPE(&vault->lock);
    value_retire(vault, name);
    g_hash_table_insert(vault->values, g_strdup(name), g_strndup(value, size));
    return true;
}

static bool value_forget(Vault *vault, const char *name)
{
    LOCK_SCOPE(&vault->lock);
    value_retire(vault, name);
    return g_hash_table_remove(vault->values, name);
}

bool vault_remove(Vault *vault, const char *name, GError **error)
{
    if (!secret_check_name(name, error))
        return false;
    g_autofree char *path = g_build_filename(vault->values_path, name, NULL);
    LOCK_SCOPE(&vault->disk_lock);
    bool unlinked = unlink(path) == 0;
    if (!unlinked && errno != ENOENT)
        return fail_errno(error, "cannot remove %s", path);
    if (!value_forget(vault, name) && !unlinked)
        return fail(error, TINE_ERROR_NOT_FOUND, "there is no secret '%s'", name);
    fault_point("secret.removed");
    return directory_sync(vault->values_path, error);
}

GStrv vault_list(Vault *vault)
{
    LOCK_SCOPE(&vault->lock);
    g_autoptr(GList) names =
        g_list_sort(g_hash_table_get_keys(vault->values), (GCompareFunc)strcmp);
    g_autoptr(GStrvBuilder) list = g_strv_builder_new();
    for (GList *name = names; name; name = name->next)
        g_strv_builder_add(list, name->data);
    return g_strv_builder_end(list);
}

bool vault_require(Vault *vault, const char *name, GError **error)
{
    if (!secret_check_name(name, error))
        return false;
    LOCK_SCOPE(&vault->lock);
    return g_hash_table_contains(vault->values, name) ||
           fail(error, TINE_ERROR_NOT_FOUND,
                "there is no secret '%s'; set it with `tine secret set %s`", name, name);
}

char *vault_value(Vault *vault, const char *name)
{
    LOCK_SCOPE(&vault->lock);
    return g_strdup(g_hash_table_lookup(vault->values, name));
}

GStrv vault_former_values(Vault *vault, const char *name)
{
    LOCK_SCOPE(&vault->lock);
    return g_strdupv(g_hash_table_lookup(vault->former_values, name)) ?: g_new0(char *, 1);
}

char *vault_placeholder(Vault *vault, const char *name)
{
    g_autofree char *digits = g_compute_hmac_for_string(
        G_CHECKSUM_SHA256, (const guchar *)vault->seed, ID_LENGTH, name, -1);
    return g_strdup_printf("tine_secret_%.*s", PLACEHOLDER_DIGITS, digits);
}

static Authority *authority_peek(Vault *vault)
{
    LOCK_SCOPE(&vault->lock);
    return vault->authority;
}

Authority *vault_authority(Vault *vault, GError **error)
{
    Authority *authority = authority_peek(vault);
    if (authority)
        return authority;
    g_autofree char *path = g_build_filename(vault->directory, "authority.pem", NULL);
    LOCK_SCOPE(&vault->disk_lock);
    authority = authority_peek(vault);
    if (!authority && folder_make(vault, error))
        authority = authority_open(path, error);
    LOCK_SCOPE(&vault->lock);
    vault->authority = authority;
    return authority;
}

ProxyContext *vault_proxy_context(Vault *vault)
{
    return vault->proxy_context;
}

/* What a guest is told of its secrets: their placeholders, and the authority's certificate. */

static bool configure_send(Link *link, Agent__Configure *configure, unsigned timeout_ms, Task *task,
                           GError **error)
{
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_CONFIGURE;
    request.configure = configure;
    void *reply = link_call(link, &request, &agent__empty__descriptor, timeout_ms, task, error);
    if (reply)
        protobuf_c_message_free_unpacked(reply, NULL);
    return reply != NULL;
}

static void variable_free(void *data)
{
    Agent__Variable *variable = data;
    g_free(variable->key);
    g_free(variable->value);
    g_free(variable);
}

bool vault_configure_guest(Vault *vault, Link *link, const char *const *names, unsigned timeout_ms,
                           Task *task, GError **error)
{
    Agent__Configure configure = AGENT__CONFIGURE__INIT;
    if (*names) {
        Authority *authority = vault_authority(vault, error);
        if (!authority)
            return false;
        configure.authority = (char *)authority_certificate(authority);
        configure.authority_hash = authority_subject_hash(authority);
    }

    g_autoptr(GPtrArray) variables = g_ptr_array_new_with_free_func(variable_free);
    for (const char *const *name = names; *name; name++) {
        Agent__Variable *variable = g_new(Agent__Variable, 1);
        agent__variable__init(variable);
        variable->key = g_strdup(*name);
        variable->value = vault_placeholder(vault, *name);
        g_ptr_array_add(variables, variable);
    }
    configure.n_environment = variables->len;
    configure.environment = (Agent__Variable **)variables->pdata;
    return configure_send(link, &configure, timeout_ms, task, error) ||
           fail_context(error, "cannot give the guest the placeholders of its secrets");
}

/* A vault is a folder for its owner alone, which docs/formats.md describes. All of it is read at
 * the start, so that a request never waits for the disk. */
#include <string.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/network/secrets/vault-private.h"

#define FORMAT_LINE "tine-vault 1\n"

enum {
    NAME_BYTES_MAX = 128,
    VALUE_BYTES_MAX = 16 * 1024,
    PLACEHOLDER_DIGITS = 32,
    FORMER_VALUES_MAX = 4,
    /* A shorter one may be a word that was set by mistake, and that responses have by right. */
    FORMER_VALUE_BYTES_MIN = 8,
};

struct Vault {
    char *directory;
    char *seed_path;
    char *values_path;
    char *seed; /* of the placeholders */
    Switchboard *switchboard;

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
    g_autofree char *start = g_strndup(name, MIN(strcspn(name, "="), NAME_BYTES_MAX));
    g_autofree char *shown = g_strescape(start, NULL);
    return fail(error, TINE_ERROR_INVALID,
                "'%s%s' cannot name a secret: use up to %d letters, digits and underscores, and "
                "no digit first",
                shown, name[strlen(start)] ? "..." : "", NAME_BYTES_MAX);
}

static const char *value_find_fault(const char *value, size_t size)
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
    const char *fault = value_find_fault(value, size);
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

/* An engine may have died between a change and its sync. What is about to be believed must last. */
static bool folder_settle(Vault *vault, GError **error)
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
    vault->switchboard = switchboard_new();
    pthread_mutex_init(&vault->disk_lock, NULL);
    pthread_mutex_init(&vault->lock, NULL);
    if (!seed_load(vault, error) || !folder_settle(vault, error)) {
        vault_close(vault);
        return NULL;
    }
    values_load(vault);
    return vault;
}

void vault_close(Vault *vault)
{
    switchboard_free(vault->switchboard);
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

Switchboard *vault_switchboard(Vault *vault)
{
    return vault->switchboard;
}

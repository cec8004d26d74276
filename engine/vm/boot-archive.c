#include "engine/vm/boot-archive.h"

#include "images/programs/program.h"
#include "images/initramfs.h"

GBytes *boot_archive_of_agent(GError **error)
{
    g_autofree char *agent = program_find_own("tine-agent", error);
    return agent ? initramfs_wrap_agent(agent, error) : NULL;
}

/* The agent's Config has the encoding of the record's. */
static GBytes *wrap_config(const Record__Config *config, GError **error)
{
    if (!config)
        return g_bytes_new(NULL, 0);
    g_autofree uint8_t *packed = g_malloc(record__config__get_packed_size(config) + 1);
    return initramfs_wrap_config(packed, record__config__pack(config, packed), error);
}

GBytes *boot_archive_load(Store *store, const Record__Boot *boot, GError **error)
{
    Tree tree = tree_from_record(boot->initramfs);
    g_autoptr(GBytes) agent = boot_archive_of_agent(error);
    g_autoptr(GBytes) config = agent ? wrap_config(boot->config, error) : NULL;
    GBytes *modules = config ? tree_to_bytes(store, &tree, error) : NULL;
    if (!modules)
        return NULL;
    GByteArray *all = g_bytes_unref_to_array(modules);
    g_byte_array_append(all, g_bytes_get_data(agent, NULL), g_bytes_get_size(agent));
    g_byte_array_append(all, g_bytes_get_data(config, NULL), g_bytes_get_size(config));
    return g_byte_array_free_to_bytes(all);
}

#include "images/formats/initramfs.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/sysmacros.h>

#include "cow-store/base/file.h"
#include "images/formats/packer.h"

/* The agent loads each folder's modules; KVM's only on a CPU that can be nested. */
#define BOOT_FOLDER "modules"
#define KVM_FOLDER "kvm-modules"

static const char *const boot_modules[] = {
    "virtio_pci", "virtio_blk",     "virtio_console", "virtio_net",
    "virtio-rng", "virtio_balloon", "pvpanic-mmio",   NULL,
};
static const char *const kvm_modules[] = {"kvm-amd", "kvm-intel", NULL};

static char *load_index(const char *directory, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    return file_load(path, NULL, error);
}

/* The words of the line of an index that starts with the path of the module `name`, or NULL. */
static GStrv find_line(const char *index, const char *name)
{
    g_autofree char *pattern = g_strdup_printf("^\\S*/%s\\.ko.*$", name);
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(regex, index, 0, &match))
        return NULL;
    g_autofree char *line = g_match_info_fetch(match, 0);
    return g_strsplit_set(line, ": ", -1);
}

/* A line of modules.dep lists all that a module needs, to be loaded from the right. */
static void add_in_load_order(GPtrArray *paths, GStrv line)
{
    for (guint i = g_strv_length(line); i-- > 0;)
        if (*line[i] && !g_ptr_array_find_with_equal_func(paths, line[i], g_str_equal, NULL))
            g_ptr_array_add(paths, g_strdup(line[i]));
}

static GPtrArray *resolve_modules(const char *directory, const char *const *names, GError **error)
{
    g_autofree char *loadable = load_index(directory, "modules.dep", error);
    g_autofree char *built_in = loadable ? load_index(directory, "modules.builtin", error) : NULL;
    if (!built_in)
        return NULL;
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; names[i]; i++) {
        g_auto(GStrv) line = find_line(loadable, names[i]);
        g_auto(GStrv) built_in_line = find_line(built_in, names[i]);
        if (line) {
            add_in_load_order(paths, line);
        } else if (!built_in_line) {
            fail(error, TINE_ERROR_UNSUPPORTED, "the image's kernel has no driver %s", names[i]);
            return NULL;
        }
    }
    return g_steal_pointer(&paths);
}

/* Kernels after Debian 12's compress their modules. */
static GByteArray *load_uncompressed(const char *path, GError **error)
{
    g_autoptr(GByteArray) content = g_byte_array_new();
    struct archive *reader = archive_read_new();
    archive_read_support_filter_all(reader);
    archive_read_support_format_raw(reader);
    struct archive_entry *entry;
    uint8_t buffer[16384];
    la_ssize_t size = -1;
    if (archive_read_open_filename(reader, path, sizeof buffer) == ARCHIVE_OK &&
        archive_read_next_header(reader, &entry) == ARCHIVE_OK)
        while ((size = archive_read_data(reader, buffer, sizeof buffer)) > 0)
            g_byte_array_append(content, buffer, (guint)size);
    if (size < 0)
        fail(error, TINE_ERROR_FAILED, "cannot read %s: %s", path, archive_error_string(reader));
    archive_read_free(reader);
    return size < 0 ? NULL : g_steal_pointer(&content);
}

static bool add_modules(Packer *packer, const char *folder, const char *directory,
                        const char *const *names, GError **error)
{
    g_autoptr(GPtrArray) paths = resolve_modules(directory, names, error);
    if (!paths)
        return false;
    packer_add_directory(packer, folder);
    for (guint i = 0; i < paths->len; i++) {
        g_autofree char *path = g_build_filename(directory, paths->pdata[i], NULL);
        g_autoptr(GByteArray) content = load_uncompressed(path, error);
        if (!content)
            return false;
        g_autofree char *file = g_path_get_basename(path);
        g_autofree char *name =
            g_strdup_printf("%s/%02u-%.*s.ko", folder, i, (int)strcspn(file, "."), file);
        packer_add_file(packer, name, 0644, content->data, content->len);
    }
    return true;
}

GBytes *initramfs_wrap_modules(const char *directory, GError **error)
{
    g_autoptr(Packer) packer = packer_new(PACKER_CPIO);
    return add_modules(packer, BOOT_FOLDER, directory, boot_modules, error) &&
                   add_modules(packer, KVM_FOLDER, directory, kvm_modules, error)
               ? packer_finish(packer, error)
               : NULL;
}

bool initramfs_check_kvm(GBytes *modules, GError **error)
{
    struct archive *reader = archive_read_new();
    archive_read_support_format_cpio(reader);
    archive_read_open_memory(reader, g_bytes_get_data(modules, NULL), g_bytes_get_size(modules));
    bool found = false;
    for (struct archive_entry *entry;
         !found && archive_read_next_header(reader, &entry) == ARCHIVE_OK;)
        found = g_strcmp0(archive_entry_pathname(entry), KVM_FOLDER) == 0;
    archive_read_free(reader);
    return found || fail(error, TINE_ERROR_WRONG_STATE,
                         "its image is from an earlier release, and has no KVM for the guest; "
                         "build or import the image again");
}

GBytes *initramfs_wrap_agent(const char *agent_path, GError **error)
{
    size_t size;
    g_autofree char *agent = file_load(agent_path, &size, error);
    if (!agent)
        return NULL;
    g_autoptr(Packer) packer = packer_new(PACKER_CPIO);
    packer_add_directory(packer, "dev");
    packer_add_character_device(packer, "dev/console", makedev(5, 1));
    packer_add_file(packer, "init", 0755, agent, size);
    return packer_finish(packer, error);
}

GBytes *initramfs_wrap_config(const void *config, size_t size, GError **error)
{
    g_autoptr(Packer) packer = packer_new(PACKER_CPIO);
    packer_add_file(packer, "config", 0600, config, size);
    return packer_finish(packer, error);
}

#include "images/formats/packer.h"

#include <archive.h>
#include <archive_entry.h>

struct Packer {
    struct archive *archive;
    GByteArray *output;
    bool failed;
};

static la_ssize_t append_output(struct archive *archive, void *output, const void *data,
                                size_t size)
{
    g_byte_array_append(output, data, (guint)size);
    return (la_ssize_t)size;
}

Packer *packer_new(PackerFormat format)
{
    Packer *packer = g_new0(Packer, 1);
    packer->archive = archive_write_new();
    packer->output = g_byte_array_new();
    int code =
        format == PACKER_CPIO ? ARCHIVE_FORMAT_CPIO_SVR4_NOCRC : ARCHIVE_FORMAT_TAR_PAX_RESTRICTED;
    packer->failed = archive_write_set_format(packer->archive, code) != ARCHIVE_OK ||
                     archive_write_set_bytes_per_block(packer->archive, 0) != ARCHIVE_OK ||
                     archive_write_open(packer->archive, packer->output, NULL, append_output,
                                        NULL) != ARCHIVE_OK;
    return packer;
}

void packer_free(Packer *packer)
{
    archive_write_free(packer->archive);
    g_byte_array_unref(packer->output);
    g_free(packer);
}

static struct archive_entry *entry_new(const char *path, mode_t mode, size_t size)
{
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_nlink(entry, 1);
    archive_entry_set_size(entry, (la_int64_t)size);
    return entry;
}

/* Frees `entry`. */
static void add_entry(Packer *packer, struct archive_entry *entry, const void *data)
{
    la_int64_t size = archive_entry_size(entry);
    packer->failed = packer->failed || archive_write_header(packer->archive, entry) != ARCHIVE_OK ||
                     (size > 0 && archive_write_data(packer->archive, data, (size_t)size) != size);
    archive_entry_free(entry);
}

void packer_add_file(Packer *packer, const char *path, mode_t mode, const void *data, size_t size)
{
    add_entry(packer, entry_new(path, AE_IFREG | mode, size), data);
}

void packer_add_directory(Packer *packer, const char *path)
{
    add_entry(packer, entry_new(path, AE_IFDIR | 0755, 0), NULL);
}

void packer_add_symlink(Packer *packer, const char *path, const char *target)
{
    struct archive_entry *entry = entry_new(path, AE_IFLNK | 0777, 0);
    archive_entry_set_symlink(entry, target);
    add_entry(packer, entry, NULL);
}

void packer_add_character_device(Packer *packer, const char *path, dev_t device)
{
    struct archive_entry *entry = entry_new(path, AE_IFCHR | 0600, 0);
    archive_entry_set_rdev(entry, device);
    add_entry(packer, entry, NULL);
}

GBytes *packer_finish(Packer *packer, GError **error)
{
    if (packer->failed || archive_write_close(packer->archive) != ARCHIVE_OK) {
        fail(error, TINE_ERROR_FAILED, "cannot write an archive: %s",
             archive_error_string(packer->archive));
        return NULL;
    }
    return g_bytes_new(packer->output->data, packer->output->len);
}

#include "tests/unit/images/fixture.h"

#include <archive.h>
#include <archive_entry.h>
#include <poll.h>
#include <sys/pidfd.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

Scratch *scratch_new(void)
{
    Scratch *scratch = g_dir_make_tmp("tine-test-XXXXXX", NULL);
    g_assert_nonnull(scratch);
    return scratch;
}

void scratch_free(Scratch *scratch)
{
    g_assert_true(path_remove(scratch, NULL));
    g_free(scratch);
}

char *scratch_write(const Scratch *scratch, const char *name, const void *data, size_t size)
{
    char *path = g_build_filename(scratch, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    g_assert_true(directory_make(parent, 0700, NULL) && file_save(path, data, size, NULL));
    return path;
}

void scratch_write_text(const Scratch *scratch, const char *name, const char *text)
{
    g_free(scratch_write(scratch, name, text, strlen(text)));
}

static void describe_entry(GString *text, struct archive *reader, struct archive_entry *entry)
{
    g_assert_cmpint(archive_entry_uid(entry), ==, 0);
    g_string_append_printf(text, "%o %s ", archive_entry_mode(entry),
                           archive_entry_pathname(entry));
    if (archive_entry_filetype(entry) == AE_IFLNK)
        g_string_append(text, archive_entry_symlink(entry));
    if (archive_entry_filetype(entry) == AE_IFCHR)
        g_string_append_printf(text, "%lu:%lu", archive_entry_rdevmajor(entry),
                               archive_entry_rdevminor(entry));
    char buffer[256];
    for (la_ssize_t size; (size = archive_read_data(reader, buffer, sizeof buffer)) > 0;)
        g_string_append_len(text, buffer, size);
    g_string_append_c(text, '\n');
}

char *describe_archive(GBytes *archive)
{
    GString *text = g_string_new(NULL);
    struct archive *reader = archive_read_new();
    archive_read_support_format_all(reader);
    archive_read_open_memory(reader, g_bytes_get_data(archive, NULL), g_bytes_get_size(archive));
    struct archive_entry *entry;
    while (archive_read_next_header(reader, &entry) == ARCHIVE_OK)
        describe_entry(text, reader, entry);
    g_assert_cmpint(archive_errno(reader), ==, 0);
    archive_read_free(reader);
    return g_string_free(text, false);
}

void assert_error_says(const GError *error, TineError code, const char *words)
{
    g_assert_error(error, TINE_ERROR, (int)code);
    if (!strstr(error->message, words) || strchr(error->message, '\n'))
        g_error("expected one line with '%s', but got '%s'", words, error->message);
}

void assert_process_ends(int pid)
{
    auto_fd int fd = pidfd_open(pid, 0);
    if (fd < 0)
        g_assert_cmpint(errno, ==, ESRCH);
    else
        g_assert_cmpint(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1), ==, 1);
}

#include "engine/network/gateway/journal.h"

#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

enum {
    /* Nothing is written when a connection ends, so the file is begun again once it has grown by
     * this much and a quarter. */
    GROWTH_LIMIT_BYTES = 4096
};

struct Journal {
    char *path;
    JournalStateFunc get_state;
    void *data;
    size_t room_bytes;
};

GBytes *journal_load(const char *path)
{
    size_t size;
    char *bytes = file_load(path, &size, NULL);
    return bytes ? g_bytes_new_take(bytes, size) : NULL;
}

static bool journal_rewrite(Journal *journal, GError **error)
{
    g_autoptr(GBytes) state = journal->get_state(journal->data);
    size_t size;
    const void *bytes = g_bytes_get_data(state, &size);
    bool written = file_replace(journal->path, bytes, size, false, error);
    journal->room_bytes = written ? GROWTH_LIMIT_BYTES + size / 4 : 0;
    return written;
}

Journal *journal_new(const char *path, JournalStateFunc get_state, void *data, GError **error)
{
    Journal *journal = g_new0(Journal, 1);
    *journal = (Journal){.path = g_strdup(path), .get_state = get_state, .data = data};
    if (!journal_rewrite(journal, error))
        g_clear_pointer(&journal, journal_free);
    return journal;
}

void journal_free(Journal *journal)
{
    g_free(journal->path);
    g_free(journal);
}

void journal_add(Journal *journal, const GByteArray *record)
{
    auto_fd int fd = open(journal->path, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return; /* it was removed with its QEMU process */
    if (fd >= 0 && record->len <= journal->room_bytes && file_write(fd, record->data, record->len))
        journal->room_bytes -= record->len;
    else
        journal_rewrite(journal, NULL);
}

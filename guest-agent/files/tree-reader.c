#include "guest-agent/files/tree-reader.h"

#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <sys/param.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/stream.h"
#include "guest-agent/files/info.h"
#include "guest-agent/files/walk.h"

enum {
    /* Past this, a file's further names are sent as copies. */
    ORIGINALS_BYTES_MAX = 16 * 1024 * 1024,
};

/* The first name that was sent of a file that has several. */
typedef struct {
    dev_t device;
    ino_t inode;
    size_t path_size;
    uint8_t path[];
} Original;

typedef struct {
    TreeSink sink;
    void *data;
    void *originals;
    size_t originals_bytes;
    Info info;
    uint8_t chunk[STREAM_CHUNK_BYTES];
} Reader;

static int original_compare(const void *first, const void *second)
{
    return memcmp(first, second, offsetof(Original, path_size));
}

static const Original *reader_find_original(Reader *reader, const struct stat *status)
{
    const Original key = {status->st_dev, status->st_ino, 0};
    Original **found = tfind(&key, &reader->originals, original_compare);
    return found ? *found : NULL;
}

static void reader_note_original(Reader *reader, const WalkEntry *entry)
{
    size_t size = sizeof(Original) + entry->relative.len;
    if (entry->status.st_nlink < 2 || entry->relative.len == 0 ||
        reader->originals_bytes + size > ORIGINALS_BYTES_MAX)
        return;
    reader->originals_bytes += size;
    Original *original = allocated(malloc(size));
    *original = (Original){entry->status.st_dev, entry->status.st_ino, entry->relative.len};
    memcpy(original->path, entry->relative.data, entry->relative.len);
    allocated(tsearch(original, &reader->originals, original_compare));
}

static bool reader_send_entry(Reader *reader, Failure *failure)
{
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ENTRY;
    part.entry = &reader->info.message;
    return reader->sink(&part, reader->data, failure);
}

static bool reader_send_file(Reader *reader, const WalkEntry *entry, Failure *failure)
{
    scoped_fd fd = openat(entry->parent, entry->name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return (errno == ENOENT && entry->relative.len > 0) ||
               path_fail(failure, "read", entry->path);
    if (!reader_send_entry(reader, failure))
        return false;
    reader_note_original(reader, entry);

    /* A file that grows is cut where it stood. Those of /proc claim to be empty. */
    uint64_t left = entry->status.st_size > 0 ? (uint64_t)entry->status.st_size : UINT64_MAX;
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_DATA;
    for (; left > 0; left -= part.data.len) {
        ssize_t size = read(fd, reader->chunk, MIN(left, sizeof reader->chunk));
        if (size <= 0)
            return size == 0 || path_fail(failure, "read", entry->path);
        part.data = (ProtobufCBinaryData){size, reader->chunk};
        if (!reader->sink(&part, reader->data, failure))
            return false;
    }
    return true;
}

static bool reader_visit(const WalkEntry *entry, void *data, Failure *failure)
{
    Reader *reader = data;
    if (entry->relative.len > PATH_BYTES_MAX) {
        errno = ENAMETOOLONG;
        return path_fail(failure, "read", entry->path);
    }
    info_fill(&reader->info, entry->parent, entry->name, &entry->status, entry->relative);
    if (!S_ISREG(entry->status.st_mode))
        return reader_send_entry(reader, failure);

    const Original *original = reader_find_original(reader, &entry->status);
    if (!original)
        return reader_send_file(reader, entry, failure);
    reader->info.message.type = AGENT__FILE_TYPE__FILE_TYPE_HARD_LINK;
    reader->info.message.link_target = (Path){original->path_size, (uint8_t *)original->path};
    return reader_send_entry(reader, failure);
}

bool tree_read(const Place *top, Path path, bool follow, TreeSink sink, void *data,
               Failure *failure)
{
    scoped_memory Reader *reader = allocated(calloc(1, sizeof *reader));
    reader->sink = sink;
    reader->data = data;
    const Visitor visitor = {.verb = "read", .follow = follow, .before = reader_visit};
    bool succeeded = walk(top, path, &visitor, reader, failure);
    tdestroy(reader->originals, free);
    return succeeded;
}

#include "guest-agent/files/tree-reader.h"

#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <sys/param.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/stream.h"
#include "guest-agent/files/walk.h"
#include "guest-agent/inode/attributes.h"
#include "guest-agent/inode/holes.h"

enum {
    /* Past this, a file's further names are sent as copies. */
    FIRST_LINKS_BYTES_MAX = 16 * 1024 * 1024,
};

/* The first name that was sent of a file that has several. */
typedef struct {
    dev_t device;
    ino_t inode;
    size_t path_size;
    uint8_t path[];
} FirstLink;

typedef struct {
    ReadOptions options;
    TreeSink sink;
    void *data;
    void *first_links;
    size_t first_links_bytes;
    FileInfo info;
    AttributeReader attributes;
    uint8_t chunk[STREAM_CHUNK_BYTES];
} Reader;

static int first_link_compare(const void *first, const void *second)
{
    return memcmp(first, second, offsetof(FirstLink, path_size));
}

static const FirstLink *reader_find_first_link(Reader *reader, const struct stat *status)
{
    const FirstLink key = {status->st_dev, status->st_ino, 0};
    FirstLink **found = tfind(&key, &reader->first_links, first_link_compare);
    return found ? *found : NULL;
}

static void reader_note_first_link(Reader *reader, const WalkEntry *entry)
{
    size_t size = sizeof(FirstLink) + entry->relative.len;
    if (entry->status.st_nlink < 2 || entry->relative.len == 0 ||
        reader->first_links_bytes + size > FIRST_LINKS_BYTES_MAX)
        return;
    reader->first_links_bytes += size;
    FirstLink *first_link = allocated(malloc(size));
    *first_link = (FirstLink){entry->status.st_dev, entry->status.st_ino, entry->relative.len};
    memcpy(first_link->path, entry->relative.data, entry->relative.len);
    allocated(tsearch(first_link, &reader->first_links, first_link_compare));
}

static bool reader_send_entry(Reader *reader, Failure *failure)
{
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ENTRY;
    part.entry = &reader->info.message;
    return reader->sink(&part, reader->data, failure);
}

static bool reader_send_content(Reader *reader, int fd, const WalkEntry *entry, Failure *failure)
{
    /* A file that grows is cut where it stood. Those of /proc claim to be empty. */
    bool has_size = entry->status.st_size > 0;
    SparseReader file = {.fd = fd, .finds_holes = reader->options.holes && has_size};
    for (size_t left = has_size ? (size_t)entry->status.st_size : SIZE_MAX; left > 0;) {
        bool is_hole;
        ssize_t size = sparse_reader_next(&file, reader->chunk, sizeof reader->chunk, &is_hole);
        if (size <= 0)
            return size == 0 || path_fail(failure, "read", entry->path);
        size_t taken = MIN(left, (size_t)size);
        Agent__TreePart part = AGENT__TREE_PART__INIT;
        part.part_case = is_hole ? AGENT__TREE_PART__PART_HOLE_BYTES : AGENT__TREE_PART__PART_DATA;
        if (is_hole)
            part.hole_bytes = taken;
        else
            part.data = (ProtobufCBinaryData){taken, reader->chunk};
        if (!reader->sink(&part, reader->data, failure))
            return false;
        left -= taken;
    }
    return true;
}

static bool reader_send_attributes(Reader *reader, int fd, const WalkEntry *entry, Failure *failure)
{
    AttributeReader *found = &reader->attributes;
    Agent__ExtendedAttribute attribute = AGENT__EXTENDED_ATTRIBUTE__INIT;
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ATTRIBUTE;
    part.attribute = &attribute;
    bool listed = attribute_reader_begin(found, fd);
    while (listed && attribute_reader_next(found)) {
        attribute.name = path_from_text(found->name);
        attribute.value = (ProtobufCBinaryData){found->value_size, (uint8_t *)found->value};
        if (!reader->sink(&part, reader->data, failure))
            return false;
    }
    return errno == 0 || path_fail(failure, "read the extended attributes of", entry->path);
}

/* True if the entry could not be opened only because it has been removed meanwhile. */
static bool entry_skip_or_fail(const WalkEntry *entry, Failure *failure)
{
    return (errno == ENOENT && entry->relative.len > 0) || path_fail(failure, "read", entry->path);
}

static bool reader_send_file(Reader *reader, const WalkEntry *entry, Failure *failure)
{
    scoped_fd fd = openat(entry->parent, entry->name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return entry_skip_or_fail(entry, failure);
    if (!reader_send_entry(reader, failure))
        return false;
    reader_note_first_link(reader, entry);
    return reader_send_content(reader, fd, entry, failure) &&
           (!reader->options.attributes || reader_send_attributes(reader, fd, entry, failure));
}

/* Opening a FIFO for reading would wake its writer. */
static bool reader_send_other(Reader *reader, const WalkEntry *entry, Failure *failure)
{
    mode_t mode = entry->status.st_mode;
    if (!reader->options.attributes ||
        reader->info.message.type == AGENT__FILE_TYPE__FILE_TYPE_OTHER)
        return reader_send_entry(reader, failure);
    int flags = S_ISDIR(mode) ? O_RDONLY | O_DIRECTORY : O_PATH | (S_ISLNK(mode) ? O_NOFOLLOW : 0);
    scoped_fd fd = openat(entry->parent, entry->name, flags | O_CLOEXEC);
    if (fd < 0)
        return entry_skip_or_fail(entry, failure);
    return reader_send_entry(reader, failure) && reader_send_attributes(reader, fd, entry, failure);
}

static bool reader_visit(const WalkEntry *entry, void *data, Failure *failure)
{
    Reader *reader = data;
    if (entry->relative.len > PATH_BYTES_MAX) {
        errno = ENAMETOOLONG;
        return path_fail(failure, "read", entry->path);
    }
    file_info_fill(&reader->info, entry->parent, entry->name, &entry->status, entry->relative);
    if (!S_ISREG(entry->status.st_mode))
        return reader_send_other(reader, entry, failure);

    const FirstLink *first_link = reader_find_first_link(reader, &entry->status);
    if (!first_link)
        return reader_send_file(reader, entry, failure);
    reader->info.message.type = AGENT__FILE_TYPE__FILE_TYPE_HARD_LINK;
    reader->info.message.link_target = (Path){first_link->path_size, (uint8_t *)first_link->path};
    return reader_send_entry(reader, failure);
}

bool tree_read(const AtPath *top, Path path, ReadOptions options, TreeSink sink, void *data,
               Failure *failure)
{
    scoped_memory Reader *reader = allocated(calloc(1, sizeof *reader));
    reader->options = options;
    reader->sink = sink;
    reader->data = data;
    const Visitor visitor = {.verb = "read", .follow = options.follow, .before = reader_visit};
    bool succeeded = walk(top, path, &visitor, reader, failure);
    tdestroy(reader->first_links, free);
    return succeeded;
}

#include "engine/operations/compare/listing.h"

#include <arpa/inet.h>
#include <linux/limits.h>
#include <string.h>

#include "cow-store/base/text.h"
#include "guest-agent/scan/scan.pb-c.h"

enum {
    /* Each takes more memory here than in tine-scan's output. */
    MAX_LISTED = 4 * 1000 * 1000
};

#define ORDER(first, second) (((first) > (second)) - ((first) < (second)))

static void attribute_free(void *data)
{
    ListedAttribute *attribute = data;
    g_bytes_unref(attribute->value);
    g_free(attribute->name);
    g_free(attribute);
}

static void file_free(void *data)
{
    ListedFile *file = data;
    g_clear_pointer(&file->extents, g_array_unref);
    g_clear_pointer(&file->data, g_byte_array_unref);
    g_clear_pointer(&file->attributes, g_ptr_array_unref);
    g_free(file->device);
    g_free(file->link_target);
    g_free(file->path);
    g_free(file);
}

static void process_free(void *process)
{
    g_free(((ListedProcess *)process)->command);
    g_free(process);
}

static void port_free(void *port)
{
    g_free(((ListedPort *)port)->address);
    g_free(port);
}

void listing_free(Listing *listing)
{
    g_ptr_array_unref(listing->files);
    g_ptr_array_unref(listing->git_files);
    g_ptr_array_unref(listing->processes);
    g_ptr_array_unref(listing->ports);
    g_free(listing);
}

/* Order */

static int path_byte_rank(char byte)
{
    return byte == '/' ? 1 : 2 * (unsigned char)byte;
}

int listed_file_compare(const void *first, const void *second)
{
    const char *one = (*(ListedFile *const *)first)->path;
    const char *other = (*(ListedFile *const *)second)->path;
    for (; *one && *one == *other; other++)
        one++;
    return path_byte_rank(*one) - path_byte_rank(*other);
}

int listed_attribute_compare(const void *first, const void *second)
{
    return strcmp((*(ListedAttribute *const *)first)->name,
                  (*(ListedAttribute *const *)second)->name);
}

int listed_process_compare(const void *first, const void *second)
{
    const ListedProcess *one = *(ListedProcess *const *)first;
    const ListedProcess *other = *(ListedProcess *const *)second;
    return strcmp(one->command, other->command) ?: ORDER(one->uid, other->uid);
}

int listed_port_compare(const void *first, const void *second)
{
    const ListedPort *one = *(ListedPort *const *)first;
    const ListedPort *other = *(ListedPort *const *)second;
    int order = ORDER(one->udp, other->udp) ?: ORDER(one->port, other->port);
    return order ?: strcmp(one->address, other->address);
}

const ListedFile *listed_file_find(const GPtrArray *files, const char *path)
{
    const ListedFile *key = &(ListedFile){.path = (char *)path};
    if (files->len == 0)
        return NULL;
    void **found = bsearch(&key, files->pdata, files->len, sizeof(void *), listed_file_compare);
    return found ? *found : NULL;
}

char *path_make_plain(const char *path)
{
    return g_canonicalize_filename(path + strspn(path, "/"), "/");
}

const char *path_below(const char *path, const char *folder)
{
    size_t length = g_str_equal(folder, "/") ? 0 : strlen(folder);
    if (strncmp(path, folder, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

Agent__FileInfo listed_file_describe(const ListedFile *file, const char *path)
{
    Agent__FileInfo info = AGENT__FILE_INFO__INIT;
    info.path = bytes_of_text(path);
    info.type = file->type;
    info.mode = file->mode;
    info.size_bytes = file->size_bytes;
    info.modified_unix_s = file->modified_unix_s;
    info.modified_ns = file->modified_ns;
    info.uid = file->uid;
    info.gid = file->gid;
    if (file->link_target)
        info.link_target = bytes_of_text(file->link_target);
    return info;
}

/* Parsing. These return false for what tine-scan would never write. */

typedef struct {
    Listing *listing;
    uint64_t disk_bytes;
    size_t count;       /* of all that is listed */
    ListedFile *latest; /* or NULL */
    size_t names_bytes; /* of its attributes */
} Parser;

static char *text_from_bytes(ProtobufCBinaryData bytes)
{
    return bytes.len > 0 ? g_strndup((const char *)bytes.data, bytes.len) : g_strdup("");
}

static bool path_is_plain(const char *path)
{
    g_autofree char *plain = g_canonicalize_filename(path, "/");
    return g_str_equal(path, plain) && path[1] != '/';
}

static bool add_file(Parser *parser, GPtrArray *files, const Agent__FileInfo *info)
{
    bool is_symlink = info->type == AGENT__FILE_TYPE__FILE_TYPE_SYMLINK;
    ListedFile *file = g_new(ListedFile, 1);
    *file = (ListedFile){
        .path = text_from_bytes(info->path),
        .type = info->type,
        .mode = info->mode & 07777,
        .uid = info->uid,
        .gid = info->gid,
        .size_bytes = info->size_bytes,
        .modified_unix_s = info->modified_unix_s,
        .modified_ns = info->modified_ns,
        .link_target = is_symlink ? text_from_bytes(info->link_target) : NULL,
    };
    g_ptr_array_add(files, file);
    parser->latest = file;
    parser->names_bytes = 0;
    return strlen(file->path) == info->path.len && path_is_plain(file->path) &&
           info->type >= AGENT__FILE_TYPE__FILE_TYPE_FILE &&
           info->type <= AGENT__FILE_TYPE__FILE_TYPE_OTHER &&
           info->type != AGENT__FILE_TYPE__FILE_TYPE_HARD_LINK && info->size_bytes <= INT64_MAX;
}

static bool add_attribute(Parser *parser, const Scan__Attribute *given)
{
    ListedFile *file = parser->latest;
    parser->names_bytes += given->name.len + 1;
    if (!file || given->name.len == 0 || parser->names_bytes > XATTR_LIST_MAX)
        return false;
    if (!file->attributes)
        file->attributes = g_ptr_array_new_with_free_func(attribute_free);
    ListedAttribute attribute = {text_from_bytes(given->name),
                                 g_bytes_new(given->value.data, given->value.len)};
    g_ptr_array_add(file->attributes, g_memdup2(&attribute, sizeof attribute));
    return true;
}

static bool add_device(ListedFile *file, const Scan__Device *given)
{
    if (!file || file->type != AGENT__FILE_TYPE__FILE_TYPE_OTHER || file->device)
        return false;
    file->device = g_strdup_printf("%s %u:%u", given->block ? "block" : "character", given->major,
                                   given->minor);
    return true;
}

static ListedFile *if_regular(ListedFile *file)
{
    return file && file->type == AGENT__FILE_TYPE__FILE_TYPE_FILE ? file : NULL;
}

static bool add_extent(ListedFile *file, const Scan__Extent *given, uint64_t disk_bytes)
{
    if (!file || file->data || given->size_bytes == 0 || given->size_bytes > disk_bytes ||
        given->disk_offset > disk_bytes - given->size_bytes)
        return false;
    if (given->offset >= file->size_bytes)
        return true;
    if (file->extents) {
        const FileExtent *last = &g_array_index(file->extents, FileExtent, file->extents->len - 1);
        if (given->offset < last->offset + last->size_bytes)
            return false;
    } else {
        file->extents = g_array_new(false, false, sizeof(FileExtent));
    }
    FileExtent extent = {given->offset, given->disk_offset,
                         MIN(given->size_bytes, file->size_bytes - given->offset)};
    g_array_append_val(file->extents, extent);
    return true;
}

static bool add_data(ListedFile *file, ProtobufCBinaryData data)
{
    if (!file || file->extents)
        return false;
    if (!file->data)
        file->data = g_byte_array_new();
    g_byte_array_append(file->data, data.data, MIN(data.len, file->size_bytes - file->data->len));
    return true;
}

static bool add_process(Listing *listing, const Scan__Process *given)
{
    ListedProcess process = {given->pid, given->uid, text_from_bytes(given->command)};
    g_ptr_array_add(listing->processes, g_memdup2(&process, sizeof process));
    return true;
}

static bool add_port(Listing *listing, const Scan__Port *given)
{
    char address[INET6_ADDRSTRLEN];
    if ((given->address.len != 4 && given->address.len != 16) || given->port > UINT16_MAX)
        return false;
    inet_ntop(given->address.len == 4 ? AF_INET : AF_INET6, given->address.data, address,
              sizeof address);
    ListedPort port = {given->udp, g_strdup(address), given->port};
    g_ptr_array_add(listing->ports, g_memdup2(&port, sizeof port));
    return true;
}

static bool add_finding(Parser *parser, const Scan__Finding *finding)
{
    Listing *listing = parser->listing;
    Scan__Finding__KindCase kind = finding->kind_case;
    parser->count += kind != SCAN__FINDING__KIND_EXTENT && kind != SCAN__FINDING__KIND_DATA;
    switch (kind) {
    case SCAN__FINDING__KIND_FILE:
        return add_file(parser, listing->files, finding->file);
    case SCAN__FINDING__KIND_GIT_FILE:
        return add_file(parser, listing->git_files, finding->git_file);
    case SCAN__FINDING__KIND_ATTRIBUTE:
        return add_attribute(parser, finding->attribute);
    case SCAN__FINDING__KIND_DEVICE:
        return add_device(parser->latest, finding->device);
    case SCAN__FINDING__KIND_EXTENT:
        return add_extent(if_regular(parser->latest), finding->extent, parser->disk_bytes);
    case SCAN__FINDING__KIND_DATA:
        return add_data(if_regular(parser->latest), finding->data);
    case SCAN__FINDING__KIND_PROCESS:
        return add_process(listing, finding->process);
    case SCAN__FINDING__KIND_PORT:
        return add_port(listing, finding->port);
    default:
        return false;
    }
}

static bool take_finding(Parser *parser, const uint8_t **bytes, size_t *left)
{
    uint32_t header;
    if (*left < sizeof header)
        return false;
    memcpy(&header, *bytes, sizeof header);
    size_t size = GUINT32_FROM_LE(header);
    if (size > *left - sizeof header)
        return false;
    Scan__Finding *finding = scan__finding__unpack(NULL, size, *bytes + sizeof header);
    bool added = finding && add_finding(parser, finding);
    scan__finding__free_unpacked(finding, NULL);
    *bytes += sizeof header + size;
    *left -= sizeof header + size;
    return added;
}

/* The sort is stable, so the last of several with one path is the one that was found last. */
static void sort_files(GPtrArray *files)
{
    g_ptr_array_sort(files, listed_file_compare);
    unsigned kept = 0;
    for (unsigned i = 0; i < files->len; i++) {
        if (i + 1 < files->len && listed_file_compare(&files->pdata[i], &files->pdata[i + 1]) == 0)
            continue;
        const ListedFile *file = files->pdata[i];
        if (file->attributes)
            g_ptr_array_sort(file->attributes, listed_attribute_compare);
        void *superseded = files->pdata[kept];
        files->pdata[kept++] = files->pdata[i];
        files->pdata[i] = superseded;
    }
    g_ptr_array_set_size(files, (int)kept);
}

Listing *listing_parse(const uint8_t *bytes, size_t size, uint64_t disk_bytes, GError **error)
{
    g_autoptr(Listing) listing = g_new(Listing, 1);
    *listing = (Listing){
        g_ptr_array_new_with_free_func(file_free), g_ptr_array_new_with_free_func(file_free),
        g_ptr_array_new_with_free_func(process_free), g_ptr_array_new_with_free_func(port_free)};
    Parser parser = {.listing = listing, .disk_bytes = disk_bytes};
    while (size > 0) {
        if (parser.count == MAX_LISTED) {
            fail(error, TINE_ERROR_EXHAUSTED, "there are too many files; name fewer paths");
            return NULL;
        }
        if (!take_finding(&parser, &bytes, &size)) {
            fail(error, TINE_ERROR_FAILED, "the list of its files is malformed");
            return NULL;
        }
    }
    sort_files(listing->files);
    sort_files(listing->git_files);
    g_ptr_array_sort(listing->processes, listed_process_compare);
    g_ptr_array_sort(listing->ports, listed_port_compare);
    return g_steal_pointer(&listing);
}

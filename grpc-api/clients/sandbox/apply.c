/* What is new goes in first, from the top down. Removals follow, from the bottom up, and only if
 * nothing has failed, so that a full disk cannot turn a rename into a loss.
 *
 * A file is written whole under another name. Only then is the host's copy looked at, and replaced,
 * so that an edit has next to no time in which to go unseen. */
#include "grpc-api/clients/sandbox/apply.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/base/text.h"
#include "grpc-api/clients/common/copy/extractor.h"
#include "grpc-api/clients/common/copy/tree-path.h"
#include "grpc-api/clients/common/copy/walker.h"

/* The code of an error that is a conflict. */
#define CONFLICT TINE_ERROR_FILE_EXISTS

enum {
    CHUNK_SIZE = 64 * 1024
};

/* The folder that takes the changes. */
typedef struct {
    int top;
    const Spool *spool;
    GHashTable *found; /* what the host had already under a path that was added, by file_key() */
} Target;

/* The host's directory entry that a change applies to. */
typedef struct {
    Change *change;
    const Target *target;
    int folder;
    const char *name;
    struct stat status; /* of what entry_check() found */
} Entry;

typedef bool (*Step)(Entry *at, GError **error);

static bool is_untouched(const struct stat *then, const struct stat *now)
{
    return then->st_ino == now->st_ino && then->st_size == now->st_size &&
           then->st_ctim.tv_sec == now->st_ctim.tv_sec &&
           then->st_ctim.tv_nsec == now->st_ctim.tv_nsec;
}

static char *file_key(const struct stat *status)
{
    return g_strdup_printf("%ju:%ju", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
}

/* These two return NULL, with errno set, if they cannot read. */
static char *read_hash(const Entry *at)
{
    auto_fd int fd = openat(at->folder, at->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    g_autoptr(GChecksum) hash = g_checksum_new(CONTENT_HASH);
    uint8_t chunk[CHUNK_SIZE];
    ssize_t size = -1;
    while (fd >= 0 && (size = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk))) > 0)
        g_checksum_update(hash, chunk, size);
    return size == 0 ? g_strdup(g_checksum_get_string(hash)) : NULL;
}

static char *read_target(const Entry *at)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(at->folder, at->name, target, sizeof target);
    return length < 0 ? NULL : g_strndup(target, (size_t)length);
}

/* Fails unless the host has what the change began with, or what it ends with, which sets `*done`.
 */
static bool entry_check(Entry *at, bool *done, GError **error)
{
    const Change *change = at->change;
    struct stat *status = &at->status;
    if (fstatat(at->folder, at->name, status, AT_SYMLINK_NOFOLLOW) < 0) {
        if (errno != ENOENT)
            return fail_errno(error, "cannot read it");
        *done = !change->after;
        return *done || !change->before || fail(error, CONFLICT, "it was removed on the host");
    }
    bool is_link = S_ISLNK(status->st_mode);
    g_autofree char *content = NULL;
    if ((is_link || S_ISREG(status->st_mode)) &&
        !(content = is_link ? read_target(at) : read_hash(at)))
        return fail_errno(error, "cannot read it");

    const Item present = {
        .type = file_type_of(status->st_mode),
        .mode = is_link ? 0 : status->st_mode & ACCESSPERMS,
        .content = content,
    };
    *done = items_match(&present, change->after);
    struct stat again;
    if (*done || (items_match(&present, change->before) &&
                  fstatat(at->folder, at->name, &again, AT_SYMLINK_NOFOLLOW) == 0 &&
                  is_untouched(status, &again)))
        return true;
    return fail(error, CONFLICT, "it was %s on the host too", change->before ? "changed" : "added");
}

static bool entry_remove(const Entry *at, GError **error)
{
    if (unlinkat(at->folder, at->name, S_ISDIR(at->status.st_mode) ? AT_REMOVEDIR : 0) == 0)
        return true;
    return errno == ENOTEMPTY ? fail(error, CONFLICT, "it is not empty on the host")
                              : fail_errno(error, "cannot remove it");
}

/* On a case-insensitive file system, both names of a file that was renamed may lead to the only
 * copy. */
static bool step_remove(Entry *at, GError **error)
{
    bool done = false;
    if (!entry_check(at, &done, error) || done)
        return done;
    g_autofree char *key = file_key(&at->status);
    if (g_hash_table_contains(at->target->found, key))
        return fail(error, CONFLICT, "on the host, a path that was added leads to it too");
    return entry_remove(at, error);
}

static bool stage(const Entry *at, Extractor *extractor, GError **error)
{
    const Item *item = at->change->after;
    Tine__V1__FileInfo entry = TINE__V1__FILE_INFO__INIT;
    entry.type = item->type;
    entry.mode = item->mode;
    entry.modified_unix_s = item->modified_unix_s;
    entry.modified_ns = item->modified_ns;
    entry.link_target = bytes_of_text(item->content);
    Tine__V1__TreePart part = TINE__V1__TREE_PART__INIT;
    part.part_case = TINE__V1__TREE_PART__PART_ENTRY;
    part.entry = &entry;
    if (!extractor_add(extractor, &part, error))
        return false;

    uint8_t chunk[CHUNK_SIZE];
    part.part_case = TINE__V1__TREE_PART__PART_DATA;
    for (uint64_t done = 0; done < item->size_bytes; done += sizeof chunk) {
        part.data = (ProtobufCBinaryData){MIN(item->size_bytes - done, sizeof chunk), chunk};
        if (!file_read_at(at->target->spool->fd, chunk, part.data.len, item->spool_offset + done))
            return fail_errno(error, "cannot read its new content");
        if (!extractor_add(extractor, &part, error))
            return false;
    }
    return true;
}

/* As root, this gives a file its previous owner, and a new file its folder's. Other users cannot.
 */
static void entry_set_owner(const Entry *at)
{
    struct stat model = at->status;
    if (geteuid() == 0 && (at->change->before || fstat(at->folder, &model) == 0))
        (void)!fchownat(at->folder, at->name, model.st_uid, model.st_gid, AT_SYMLINK_NOFOLLOW);
}

/* For all but a folder. Only a file is staged ahead: the rest take their name as they are made. */
static bool step_write(Entry *at, GError **error)
{
    bool is_file = at->change->after->type == TINE__V1__FILE_TYPE__FILE_TYPE_FILE;
    bool done = false;
    g_autoptr(Extractor) extractor = extractor_new_at(at->folder, at->name, error);
    if (!extractor || (is_file && !stage(at, extractor, error)) || !entry_check(at, &done, error))
        return false;
    if (done)
        return true;
    if ((item_is_folder(at->change->before) && !entry_remove(at, error)) ||
        (!is_file && !stage(at, extractor, error)) || !extractor_finish(extractor, error))
        return false;
    entry_set_owner(at);
    return true;
}

/* The folder gets its mode once it is filled. If the host has made it too, it is used as it is. */
static bool step_make_folder(Entry *at, GError **error)
{
    bool done = false;
    at->change->host_made_it =
        fstatat(at->folder, at->name, &at->status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISDIR(at->status.st_mode);
    if (at->change->host_made_it)
        return true;
    if (!entry_check(at, &done, error) || (at->change->before && !entry_remove(at, error)))
        return false;
    if (mkdirat(at->folder, at->name, S_IRWXU) < 0)
        return fail_errno(error, "cannot make it");
    entry_set_owner(at);
    return true;
}

static bool step_set_mode(Entry *at, GError **error)
{
    const Change *change = at->change;
    bool done = change->host_made_it;
    if (item_is_folder(change->before) && !entry_check(at, &done, error))
        return false;
    if (done)
        return true;
    struct stat status;
    auto_fd int fd = openat(at->folder, at->name, O_RDONLY | OPEN_FOLDER);
    if (fd < 0 || fstat(fd, &status) < 0 ||
        fchmod(fd, (status.st_mode & (S_ISGID | S_ISVTX)) | change->after->mode) < 0)
        return fail_errno(error, "cannot set its mode");
    return true;
}

static void change_take_step(Change *change, Step step, const Target *target)
{
    g_auto(GStrv) names = g_strsplit(change->path, "/", -1);
    auto_fd int folder = tree_open_parent(target->top, names);
    Entry at = {change, target, folder, names[g_strv_length(names) - 1], {0}};
    g_autoptr(GError) error = NULL;
    if (folder >= 0)
        step(&at, &error);
    else if (errno != ENOENT && errno != ENOTDIR)
        fail_errno(&error, "cannot open its folder");
    else if (change->after)
        fail(&error, CONFLICT, "its folder is missing on the host");
    if (!change->before && at.status.st_mode != 0)
        g_hash_table_add(target->found, file_key(&at.status));

    if (!error)
        change->outcome = SANDBOX__OUTCOME__OUTCOME_APPLIED;
    else if (error->code == CONFLICT)
        change_refuse(change, SANDBOX__OUTCOME__OUTCOME_CONFLICT, error->message);
    else
        change_refuse(change, SANDBOX__OUTCOME__OUTCOME_FAILED, error->message);
}

void changes_apply(GPtrArray *changes, int top, const Spool *spool)
{
    g_autoptr(GHashTable) found = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const Target target = {top, spool, found};
    for (size_t i = 0; i < changes->len; i++) {
        Change *change = changes->pdata[i];
        if (!change->reason && change->after && !item_is_folder(change->before))
            change_take_step(change, item_is_folder(change->after) ? step_make_folder : step_write,
                             &target);
    }
    bool has_failed = changes_count(changes, SANDBOX__OUTCOME__OUTCOME_FAILED) > 0;
    for (size_t i = changes->len; i > 0; i--) {
        Change *change = changes->pdata[i - 1];
        if (change->reason)
            continue;
        if (item_is_folder(change->after))
            change_take_step(change, step_set_mode, &target);
        else if (change->outcome == SANDBOX__OUTCOME__OUTCOME_APPLIED)
            continue;
        else if (has_failed)
            change_refuse(change, SANDBOX__OUTCOME__OUTCOME_FAILED, "another change has failed");
        else
            change_take_step(change, change->after ? step_write : step_remove, &target);
    }
}

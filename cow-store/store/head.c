/* Commit N writes meta page N % 2, and LMDB opens the page with the higher number. Two things vouch
 * for a page. Its own trees tell which commit made them. And after each commit a copy of the page,
 * with a checksum, goes to the file "last-commit".
 *
 * That copy is not synced, so a commit takes no longer. It is never ahead of the data file, but a
 * crash may leave it behind, and a store of the first release has none. So it proves that a commit
 * was made, and proves that no other followed only if the store was closed afterwards. Otherwise
 * the other meta page has to show that it is the older. */
#include "cow-store/store/head.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/database-private.h"
#include "cow-store/store/page.h"
#include "cow-store/store/trap.h"

#define CONSENT_FILE "accept-loss"

typedef struct {
    LmdbMeta meta;
    uint64_t is_closed;
    PageId checksum; /* of what is before it */
} LastCommit;

struct Head {
    char *directory;
    int data_fd;
    int copy_fd; /* -1 if there was no room to make the file */
    bool needs_whole_check;
    pthread_mutex_t mutex;      /* over the rest, and over writes to either file's metas */
    LmdbMeta pages[META_PAGES]; /* as they should be */
    uint64_t commit;
};

/* What the files say. */
typedef struct {
    LmdbMeta pages[META_PAGES];
    uint64_t made_by[META_PAGES]; /* the commit, by the word of each page's trees */
    LastCommit copy;
    bool has_copy;
} MetaState;

static bool metas_equal(const LmdbMeta *first, const LmdbMeta *second)
{
    return memcmp(first, second, sizeof *first) == 0;
}

static bool page_read(const Head *head, size_t page, LmdbMeta *meta)
{
    return file_read_at(head->data_fd, meta, sizeof *meta, page * PAGE_BYTES);
}

static bool pages_read(const Head *head, LmdbMeta *pages)
{
    return page_read(head, 0, &pages[0]) && page_read(head, 1, &pages[1]);
}

static bool copy_read(const Head *head, LastCommit *copy)
{
    g_autofree char *path = g_build_filename(head->directory, COPY_FILE, NULL);
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || !file_read_at(fd, copy, sizeof *copy, 0))
        return false;
    PageId checksum = page_id_of(copy, offsetof(LastCommit, checksum));
    return page_id_equal(&checksum, &copy->checksum);
}

/* A failure leaves an older copy or none, as a crash may. */
static void copy_write(const Head *head, bool is_closed)
{
    LastCommit copy = {head->pages[head->commit % META_PAGES], is_closed, {{0}}};
    copy.checksum = page_id_of(&copy, offsetof(LastCommit, checksum));
    if (head->copy_fd >= 0)
        file_write_at(head->copy_fd, &copy, sizeof copy, 0);
}

/* No commit may be made while the disk has a copy that says that the store is closed. */
static void copy_open(Head *head)
{
    g_autofree char *path = g_build_filename(head->directory, COPY_FILE, NULL);
    head->copy_fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    copy_write(head, false);
    if (head->copy_fd < 0 || fdatasync(head->copy_fd) < 0) {
        fd_clear(&head->copy_fd);
        unlink(path);
    }
}

/* A page whose trees are unreadable is believed if it follows the other. They will be reported. */
static bool page_is_credible(const MetaState *evidence, size_t page)
{
    const LmdbMeta *meta = &evidence->pages[page];
    if (meta->commit % META_PAGES != page || meta->last_page >= MAP_BYTES / PAGE_BYTES)
        return false;
    return evidence->made_by[page] == COMMIT_UNKNOWN
               ? meta->commit == evidence->pages[!page].commit + 1
               : meta->commit == evidence->made_by[page];
}

/* NULL if neither is. */
static const LmdbMeta *find_credible_page(const MetaState *evidence)
{
    const LmdbMeta *latest = NULL;
    for (size_t page = 0; page < META_PAGES; page++)
        if (page_is_credible(evidence, page) &&
            (!latest || evidence->pages[page].commit > latest->commit))
            latest = &evidence->pages[page];
    return latest;
}

static bool copy_is_in_file(const Head *head, const MetaState *evidence)
{
    const LmdbMeta *meta = &evidence->copy.meta;
    return metas_equal(meta, &evidence->pages[meta->commit % META_PAGES]) ||
           structure_find_commit(head->data_fd, meta) == meta->commit;
}

/* Whether the other page is that of the commit before `latest`, rather than after it. */
static bool is_last(const MetaState *evidence, const LmdbMeta *latest)
{
    uint64_t before = MAX(latest->commit, 1) - 1, after = latest->commit + 1;
    uint64_t claimed = evidence->pages[after % META_PAGES].commit;
    uint64_t made_by = evidence->made_by[after % META_PAGES];
    bool is_copy = latest == &evidence->copy.meta;
    if (made_by == after || (claimed == after && !(is_copy && made_by == before)))
        return false;
    return (claimed == before && claimed > 0) || made_by == before ||
           (is_copy && evidence->copy.is_closed);
}

/* The latest commit that can be opened, or NULL. Sets `*is_certain` if none can have followed. */
static const LmdbMeta *find_latest(const Head *head, const MetaState *evidence, bool *is_certain)
{
    const LmdbMeta *page = find_credible_page(evidence), *copy = &evidence->copy.meta;
    bool copy_counts = evidence->has_copy && (!page || copy->commit >= page->commit);
    const LmdbMeta *latest = copy_counts && copy_is_in_file(head, evidence) ? copy : page;
    *is_certain = latest && (latest == copy || !copy_counts) && is_last(evidence, latest);
    return latest;
}

static bool refuse(const Head *head, const LmdbMeta *latest, GError **error)
{
    if (!latest)
        return fail(error, TINE_ERROR_DAMAGED,
                    "the store in %s is damaged: the first two pages of data.mdb lead to no "
                    "commit; restore the store from a backup",
                    head->directory);
    return fail(
        error, TINE_ERROR_DAMAGED,
        "the store in %s is damaged: the first two pages of data.mdb lead to commit %" PRIu64
        ", but a later one may have been acknowledged; restore the store from a backup, or "
        "copy the home and make the file %s/" CONSENT_FILE " to go on without what followed",
        head->directory, latest->commit, head->directory);
}

/* Of the other page, only the number matters to LMDB. */
static void head_set(Head *head, const MetaState *evidence, const LmdbMeta *latest)
{
    size_t page = latest->commit % META_PAGES;
    uint64_t before = MAX(latest->commit, 1) - 1;
    head->commit = latest->commit;
    head->pages[page] = *latest;
    bool can_stay =
        evidence->pages[!page].commit == before && evidence->made_by[!page] != latest->commit + 1;
    head->pages[!page] = can_stay ? evidence->pages[!page] : *latest;
    head->pages[!page].commit = before;
    structure_set_constants(&head->pages[!page], !page);
}

static bool evidence_gather(const Head *head, MetaState *evidence)
{
    if (!pages_read(head, evidence->pages))
        return false;
    for (size_t page = 0; page < META_PAGES; page++) {
        structure_set_constants(&evidence->pages[page], page);
        evidence->made_by[page] = structure_find_commit(head->data_fd, &evidence->pages[page]);
    }
    evidence->has_copy = copy_read(head, &evidence->copy);
    return true;
}

/* A page without a copy may give too few pages as in use, but then the file goes on after them. */
static bool is_unproven(const Head *head, const MetaState *evidence, const LmdbMeta *latest)
{
    struct stat status;
    if (latest == &evidence->copy.meta)
        return !metas_equal(latest, &evidence->pages[latest->commit % META_PAGES]);
    return fstat(head->data_fd, &status) < 0 ||
           (uint64_t)status.st_size > (latest->last_page + 1) * PAGE_BYTES;
}

static bool head_settle(Head *head, GError **error)
{
    MetaState evidence;
    if (!evidence_gather(head, &evidence))
        return fail(error, TINE_ERROR_DAMAGED,
                    "the store in %s is damaged: data.mdb is cut short or unreadable",
                    head->directory);
    bool is_certain;
    const LmdbMeta *latest = find_latest(head, &evidence, &is_certain);
    g_autofree char *consent = g_build_filename(head->directory, CONSENT_FILE, NULL);
    bool has_consent = latest && unlink(consent) == 0;
    if (!is_certain && !has_consent)
        return refuse(head, latest, error);
    head->needs_whole_check = is_unproven(head, &evidence, latest);
    head_set(head, &evidence, latest);
    errno = head_restore(head);
    return errno == 0 || fail_errno(error, "cannot mend the store in %s", head->directory);
}

static Head *head_new(const char *directory, GError **error)
{
    g_autofree char *path = g_build_filename(directory, DATA_FILE, NULL);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        fail_errno(error, "cannot open %s", path);
        return NULL;
    }
    Head *head = g_new(Head, 1);
    *head = (Head){g_strdup(directory), fd, .copy_fd = -1, .mutex = PTHREAD_MUTEX_INITIALIZER};
    return head;
}

Head *head_open(const char *directory, GError **error)
{
    Head *head = head_new(directory, error);
    if (head && head_settle(head, error))
        copy_open(head);
    else
        g_clear_pointer(&head, head_free);
    return head;
}

void head_free(Head *head)
{
    copy_write(head, true);
    fd_clear(&head->copy_fd);
    fd_clear(&head->data_fd);
    g_free(head->directory);
    g_free(head);
}

LmdbMeta head_latest(Head *head)
{
    LOCK_SCOPE(&head->mutex);
    return head->pages[head->commit % META_PAGES];
}

bool head_needs_whole_check(const Head *head)
{
    return head->needs_whole_check;
}

/* For whoever wants to try harder. Where they cannot be saved, mending matters more. */
static void pages_save(const Head *head, const LmdbMeta *found)
{
    g_autofree char *folder = g_build_filename(head->directory, "damaged", NULL);
    g_autofree char *path = g_strdup_printf("%s/meta-%" PRIu64, folder, head->commit);
    if (directory_make(folder, 0700, NULL))
        file_save(path, found, META_PAGES * sizeof *found, NULL);
}

static int pages_restore(const Head *head)
{
    LmdbMeta found[META_PAGES] = {0};
    if (pages_read(head, found) && memcmp(found, head->pages, sizeof found) == 0)
        return 0;
    g_message(
        "the first pages of the store in %s were damaged, and are put back to commit %" PRIu64,
        head->directory, head->commit);
    pages_save(head, found);
    for (size_t page = 0; page < META_PAGES; page++) {
        uint8_t whole[PAGE_BYTES] = {0}; /* so that the kernel need not read a bad sector */
        memcpy(whole, &head->pages[page], sizeof(LmdbMeta));
        if (!metas_equal(&found[page], &head->pages[page]) &&
            !file_write_at(head->data_fd, whole, sizeof whole, page * PAGE_BYTES))
            return errno;
    }
    return fdatasync(head->data_fd) < 0 ? errno : 0;
}

int head_restore(Head *head)
{
    LOCK_SCOPE(&head->mutex);
    return pages_restore(head);
}

static int call_commit(void *transaction)
{
    return mdb_txn_commit(transaction);
}

/* If LMDB cannot sync its meta page, it leaves one that is half of this commit. */
int head_commit(Head *head, MDB_txn *transaction)
{
    uint64_t commit = mdb_txn_id(transaction);
    LOCK_SCOPE(&head->mutex);
    int status = trap_run(call_commit, transaction);
    if (status != MDB_SUCCESS) {
        pages_restore(head);
        return status;
    }
    LmdbMeta meta;
    /* To go on would be to put back the pages from before a commit that has been made. */
    if (!page_read(head, commit % META_PAGES, &meta))
        g_error("cannot read the store in %s after a commit", head->directory);
    /* A transaction that changed nothing makes no commit. */
    if (meta.commit == commit) {
        head->commit = commit;
        head->pages[commit % META_PAGES] = meta;
        copy_write(head, false);
    }
    return MDB_SUCCESS;
}

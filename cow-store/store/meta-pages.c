/* Commit N writes meta page N % 2, and LMDB opens the page with the higher number. A page can be
 * confirmed in two ways. Its own trees tell which commit made them. And after each commit a copy of
 * the page, with a checksum, goes to the file "last-commit".
 *
 * That copy is not synced, so a commit takes no longer. It is never ahead of the data file, but a
 * crash may leave it behind, and a store of the first release has none. So it proves that a commit
 * was made, and proves that no other followed only if the store was closed afterwards. Otherwise
 * the other meta page has to show that it is the older. */
#include "cow-store/store/meta-pages.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

#include "cow-store/store/page.h"
#include "cow-store/store/signal-guard.h"

#define CONSENT_FILE "accept-loss"

typedef struct {
    LmdbMeta meta;
    uint64_t is_closed;
    PageId checksum; /* of what is before it */
} LastCommit;

struct MetaPages {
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
    uint64_t made_by[META_PAGES]; /* the commit, according to each page's trees */
    LastCommit copy;
    bool has_copy;
} MetaState;

static bool metas_equal(const LmdbMeta *first, const LmdbMeta *second)
{
    return memcmp(first, second, sizeof *first) == 0;
}

static bool page_read(const MetaPages *metas, size_t page, LmdbMeta *meta)
{
    return file_read_at(metas->data_fd, meta, sizeof *meta, page * PAGE_BYTES);
}

static bool pages_read(const MetaPages *metas, LmdbMeta *pages)
{
    return page_read(metas, 0, &pages[0]) && page_read(metas, 1, &pages[1]);
}

static bool copy_read(const MetaPages *metas, LastCommit *copy)
{
    g_autofree char *path = g_build_filename(metas->directory, COPY_FILE, NULL);
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || !file_read_at(fd, copy, sizeof *copy, 0))
        return false;
    PageId checksum = page_id_of(copy, offsetof(LastCommit, checksum));
    return page_id_equal(&checksum, &copy->checksum);
}

/* A failure leaves an older copy or none, as a crash may. */
static void copy_write(const MetaPages *metas, bool is_closed)
{
    LastCommit copy = {metas->pages[metas->commit % META_PAGES], is_closed, {{0}}};
    copy.checksum = page_id_of(&copy, offsetof(LastCommit, checksum));
    if (metas->copy_fd >= 0)
        file_write_at(metas->copy_fd, &copy, sizeof copy, 0);
}

/* No commit may be made while the disk has a copy that says that the store is closed. */
static void copy_open(MetaPages *metas)
{
    g_autofree char *path = g_build_filename(metas->directory, COPY_FILE, NULL);
    metas->copy_fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    copy_write(metas, false);
    if (metas->copy_fd < 0 || fdatasync(metas->copy_fd) < 0) {
        fd_clear(&metas->copy_fd);
        unlink(path);
    }
}

/* A page whose trees are unreadable is accepted if its number follows the other page's. The check
 * of the trees reports them later. */
static bool page_is_plausible(const MetaState *state, size_t page)
{
    const LmdbMeta *meta = &state->pages[page];
    if (meta->commit % META_PAGES != page || meta->last_page >= MAP_BYTES / PAGE_BYTES)
        return false;
    return state->made_by[page] == COMMIT_UNKNOWN ? meta->commit == state->pages[!page].commit + 1
                                                  : meta->commit == state->made_by[page];
}

/* The later of the credible pages, or NULL if neither is credible. */
static const LmdbMeta *find_credible_page(const MetaState *state)
{
    const LmdbMeta *latest = NULL;
    for (size_t page = 0; page < META_PAGES; page++)
        if (page_is_plausible(state, page) &&
            (!latest || state->pages[page].commit > latest->commit))
            latest = &state->pages[page];
    return latest;
}

static bool copy_is_in_file(const MetaPages *metas, const MetaState *state)
{
    const LmdbMeta *meta = &state->copy.meta;
    return metas_equal(meta, &state->pages[meta->commit % META_PAGES]) ||
           lmdb_find_commit(metas->data_fd, meta) == meta->commit;
}

/* Whether the other page is that of the commit before `latest`, rather than after it. */
static bool is_last(const MetaState *state, const LmdbMeta *latest)
{
    uint64_t before = MAX(latest->commit, 1) - 1, after = latest->commit + 1;
    uint64_t claimed = state->pages[after % META_PAGES].commit;
    uint64_t made_by = state->made_by[after % META_PAGES];
    bool is_copy = latest == &state->copy.meta;
    if (made_by == after || (claimed == after && !(is_copy && made_by == before)))
        return false;
    return (claimed == before && claimed > 0) || made_by == before ||
           (is_copy && state->copy.is_closed);
}

/* The latest commit that can be opened, or NULL. Sets `*is_certain` if none can have followed. */
static const LmdbMeta *find_latest(const MetaPages *metas, const MetaState *state, bool *is_certain)
{
    const LmdbMeta *page = find_credible_page(state), *copy = &state->copy.meta;
    bool copy_counts = state->has_copy && (!page || copy->commit >= page->commit);
    const LmdbMeta *latest = copy_counts && copy_is_in_file(metas, state) ? copy : page;
    *is_certain = latest && (latest == copy || !copy_counts) && is_last(state, latest);
    return latest;
}

static bool refuse(const MetaPages *metas, const LmdbMeta *latest, GError **error)
{
    if (!latest)
        return fail(error, TINE_ERROR_DAMAGED,
                    "the store in %s is damaged: the first two pages of data.mdb lead to no "
                    "commit; restore the store from a backup",
                    metas->directory);
    return fail(
        error, TINE_ERROR_DAMAGED,
        "the store in %s is damaged: the first two pages of data.mdb lead to commit %" PRIu64
        ", but a later one may have been acknowledged; restore the store from a backup, or "
        "copy the home and make the file %s/" CONSENT_FILE " to go on without what followed",
        metas->directory, latest->commit, metas->directory);
}

/* Of the other page, only the number matters to LMDB. */
static void meta_pages_set(MetaPages *metas, const MetaState *state, const LmdbMeta *latest)
{
    size_t page = latest->commit % META_PAGES;
    uint64_t before = MAX(latest->commit, 1) - 1;
    metas->commit = latest->commit;
    metas->pages[page] = *latest;
    bool can_stay =
        state->pages[!page].commit == before && state->made_by[!page] != latest->commit + 1;
    metas->pages[!page] = can_stay ? state->pages[!page] : *latest;
    metas->pages[!page].commit = before;
    lmdb_set_constants(&metas->pages[!page], !page);
}

static bool state_read(const MetaPages *metas, MetaState *state)
{
    if (!pages_read(metas, state->pages))
        return false;
    for (size_t page = 0; page < META_PAGES; page++) {
        lmdb_set_constants(&state->pages[page], page);
        state->made_by[page] = lmdb_find_commit(metas->data_fd, &state->pages[page]);
    }
    state->has_copy = copy_read(metas, &state->copy);
    return true;
}

/* A page that the copy does not confirm may count too few pages as in use. The sign of that is a
 * file that goes on after them. */
static bool is_unproven(const MetaPages *metas, const MetaState *state, const LmdbMeta *latest)
{
    struct stat status;
    if (latest == &state->copy.meta)
        return !metas_equal(latest, &state->pages[latest->commit % META_PAGES]);
    return fstat(metas->data_fd, &status) < 0 ||
           (uint64_t)status.st_size > (latest->last_page + 1) * PAGE_BYTES;
}

static bool meta_pages_recover(MetaPages *metas, GError **error)
{
    MetaState state;
    if (!state_read(metas, &state))
        return fail(error, TINE_ERROR_DAMAGED,
                    "the store in %s is damaged: data.mdb is cut short or unreadable",
                    metas->directory);
    bool is_certain;
    const LmdbMeta *latest = find_latest(metas, &state, &is_certain);
    g_autofree char *consent = g_build_filename(metas->directory, CONSENT_FILE, NULL);
    bool has_consent = latest && unlink(consent) == 0;
    if (!is_certain && !has_consent)
        return refuse(metas, latest, error);
    metas->needs_whole_check = is_unproven(metas, &state, latest);
    meta_pages_set(metas, &state, latest);
    errno = meta_pages_restore(metas);
    return errno == 0 || fail_errno(error, "cannot repair the store in %s", metas->directory);
}

static MetaPages *meta_pages_new(const char *directory, GError **error)
{
    g_autofree char *path = g_build_filename(directory, DATA_FILE, NULL);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        fail_errno(error, "cannot open %s", path);
        return NULL;
    }
    MetaPages *metas = g_new(MetaPages, 1);
    *metas =
        (MetaPages){g_strdup(directory), fd, .copy_fd = -1, .mutex = PTHREAD_MUTEX_INITIALIZER};
    return metas;
}

MetaPages *meta_pages_open(const char *directory, GError **error)
{
    MetaPages *metas = meta_pages_new(directory, error);
    if (metas && meta_pages_recover(metas, error))
        copy_open(metas);
    else
        g_clear_pointer(&metas, meta_pages_free);
    return metas;
}

void meta_pages_free(MetaPages *metas)
{
    copy_write(metas, true);
    fd_clear(&metas->copy_fd);
    fd_clear(&metas->data_fd);
    g_free(metas->directory);
    g_free(metas);
}

LmdbMeta meta_pages_latest(MetaPages *metas)
{
    LOCK_SCOPE(&metas->mutex);
    return metas->pages[metas->commit % META_PAGES];
}

bool meta_pages_needs_whole_check(const MetaPages *metas)
{
    return metas->needs_whole_check;
}

/* Keeps the damaged pages for recovery by hand. A failure does not stop the repair. */
static void pages_save(const MetaPages *metas, const LmdbMeta *found)
{
    g_autofree char *folder = g_build_filename(metas->directory, "damaged", NULL);
    g_autofree char *path = g_strdup_printf("%s/meta-%" PRIu64, folder, metas->commit);
    if (directory_make(folder, 0700, NULL))
        file_save(path, found, META_PAGES * sizeof *found, NULL);
}

static int pages_restore(const MetaPages *metas)
{
    LmdbMeta found[META_PAGES] = {0};
    if (pages_read(metas, found) && memcmp(found, metas->pages, sizeof found) == 0)
        return 0;
    g_message(
        "the first pages of the store in %s were damaged, and are put back to commit %" PRIu64,
        metas->directory, metas->commit);
    pages_save(metas, found);
    for (size_t page = 0; page < META_PAGES; page++) {
        uint8_t whole[PAGE_BYTES] = {0}; /* so that the kernel need not read a bad sector */
        memcpy(whole, &metas->pages[page], sizeof(LmdbMeta));
        if (!metas_equal(&found[page], &metas->pages[page]) &&
            !file_write_at(metas->data_fd, whole, sizeof whole, page * PAGE_BYTES))
            return errno;
    }
    return fdatasync(metas->data_fd) < 0 ? errno : 0;
}

int meta_pages_restore(MetaPages *metas)
{
    LOCK_SCOPE(&metas->mutex);
    return pages_restore(metas);
}

static int call_commit(void *transaction)
{
    return mdb_txn_commit(transaction);
}

/* If LMDB cannot sync its meta page, it leaves one that is half of this commit. */
int meta_pages_commit(MetaPages *metas, MDB_txn *transaction)
{
    uint64_t commit = mdb_txn_id(transaction);
    LOCK_SCOPE(&metas->mutex);
    int status = signal_guard_run(call_commit, transaction);
    if (status != MDB_SUCCESS) {
        pages_restore(metas);
        return status;
    }
    LmdbMeta meta;
    /* Going on would later restore the older meta pages, and so undo this commit. */
    if (!page_read(metas, commit % META_PAGES, &meta))
        g_error("cannot read the store in %s after a commit", metas->directory);
    /* A transaction that changed nothing makes no commit. */
    if (meta.commit == commit) {
        metas->commit = commit;
        metas->pages[commit % META_PAGES] = meta;
        copy_write(metas, false);
    }
    return MDB_SUCCESS;
}

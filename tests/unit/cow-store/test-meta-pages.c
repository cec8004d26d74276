/* Damage to LMDB's two meta pages, against each state that "last-commit" can be in. */
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "tests/unit/cow-store/fixture.h"

enum {
    META_BYTES = 152,
    METAS_BYTES = 2 * PAGE_BYTES,
    CONTENT_BYTES = 3 * PAGE_BYTES,
};

typedef enum {
    CLOSED,
    KILLED,
    POWER_CUT,     /* the copy is that of the commit before */
    FIRST_RELEASE, /* there is none */
    ENDING_COUNT,
} Ending;

/* A store whose record reads "older", and after one more commit "newer". */
typedef struct {
    Fixture *fixture;
    uint8_t *content;
    Tree tree;
    GBytes *older, *newer; /* data.mdb */
    GBytes *copies[ENDING_COUNT];
} History;

static GBytes *load(const History *history, const char *name)
{
    g_autofree char *path = g_build_filename(history->fixture->directory, name, NULL);
    size_t size;
    char *content = file_load(path, &size, NULL);
    return content ? g_bytes_new_take(content, size) : NULL;
}

static void save(const History *history, const char *name, GBytes *content)
{
    g_autofree char *path = g_build_filename(history->fixture->directory, name, NULL);
    assert_ok(content ? file_save(path, g_bytes_get_data(content, NULL), g_bytes_get_size(content),
                                  &error)
                      : path_remove(path, &error));
}

static void overwrite(const History *history, const void *data, size_t size, uint64_t offset)
{
    g_autofree char *path = fixture_path(history->fixture, "store/data.mdb");
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    g_assert_true(file_write_at(fd, data, size, offset));
}

static const uint8_t *bytes_of(GBytes *bytes)
{
    return g_bytes_get_data(bytes, NULL);
}

static bool put(Store *store, const char *key, const char *text)
{
    g_autoptr(RecordBatch) batch = record_batch_new();
    record_batch_put(batch, key, key, text, strlen(text) + 1);
    return records_commit(store, batch, NULL, NULL);
}

static void history_set_up(History *history, const void *commits)
{
    Fixture *fixture = history->fixture = fixture_new();
    fixture_move_to_small_disk(fixture, "size=20m");
    history->content = random_bytes(CONTENT_BYTES);
    history->tree = fixture_put(fixture, history->content, CONTENT_BYTES);
    for (size_t i = 0; i < GPOINTER_TO_SIZE(commits); i++)
        g_assert_true(put(fixture->store, "state", "older"));
    history->older = load(history, "data.mdb");
    history->copies[POWER_CUT] = load(history, "last-commit");
    g_assert_true(put(fixture->store, "state", "newer"));
    history->newer = load(history, "data.mdb");
    history->copies[KILLED] = load(history, "last-commit");
    g_clear_pointer(&fixture->store, store_free);
    history->copies[CLOSED] = load(history, "last-commit");
    history->copies[FIRST_RELEASE] = NULL;
}

static void history_tear_down(History *history, const void *commits)
{
    g_assert_no_errno(umount2(history->fixture->directory, MNT_DETACH));
    fixture_free(history->fixture);
    g_free(history->content);
    g_bytes_unref(history->older);
    g_bytes_unref(history->newer);
    for (Ending ending = 0; ending < ENDING_COUNT; ending++)
        g_clear_pointer(&history->copies[ending], g_bytes_unref);
}

static void history_end(const History *history, Ending ending)
{
    save(history, "data.mdb", history->newer);
    save(history, "last-commit", history->copies[ending]);
}

/* The offset of the meta page that the last commit wrote. */
static size_t newer_page(const History *history)
{
    return memcmp(bytes_of(history->older), bytes_of(history->newer), PAGE_BYTES) ? 0 : PAGE_BYTES;
}

static void assert_state(Store *store, const char *expected)
{
    g_autoptr(GPtrArray) records = NULL;
    assert_ok(records = records_list(store, "state", &error));
    g_assert_cmpuint(records->len, ==, 1);
    g_assert_cmpstr((char *)bytes_of(((Record *)records->pdata[0])->value), ==, expected);
}

/* A store that does not open must say that it is damaged, and keep the rest of its file. */
static bool opens_as(const History *history, const char *expected)
{
    g_autoptr(GBytes) before = load(history, "data.mdb");
    g_autoptr(GError) cause = NULL;
    g_autoptr(Store) store = store_open(history->fixture->directory, &cause);
    if (!store) {
        g_assert_error(cause, TINE_ERROR, TINE_ERROR_DAMAGED);
        g_autoptr(GBytes) after = load(history, "data.mdb");
        g_assert_true(g_bytes_equal(before, after));
        return false;
    }
    put(store, "other", "a commit, if the store takes one, harms nothing");
    assert_state(store, expected);
    assert_tree_holds(store, &history->tree, history->content, CONTENT_BYTES);
    return true;
}

static void test_a_sound_store_opens_unchanged(History *history, const void *commits)
{
    for (Ending ending = 0; ending < ENDING_COUNT; ending++) {
        history_end(history, ending);
        fixture_reopen(history->fixture);
        assert_state(history->fixture->store, "newer");
        g_clear_pointer(&history->fixture->store, store_free);
        g_autoptr(GBytes) after = load(history, "data.mdb");
        g_assert_true(g_bytes_equal(after, history->newer));
    }
}

static void test_no_flipped_bit_opens_an_older_commit(History *history, const void *commits)
{
    for (Ending ending = 0; ending < ENDING_COUNT; ending++) {
        for (size_t i = 0; i < 2 * (size_t)META_BYTES; i++) {
            size_t offset = i / META_BYTES * PAGE_BYTES + i % META_BYTES;
            /* The low bits of a number lead to other pages and commits that exist. */
            for (int bit = 0; bit < (i % sizeof(uint64_t) == 0 ? 5 : 1); bit++) {
                history_end(history, ending);
                overwrite(history, &(uint8_t){bytes_of(history->newer)[offset] ^ 1 << bit}, 1,
                          offset);
                g_assert_true(opens_as(history, "newer") || ending >= POWER_CUT);
            }
        }
    }
}

static void test_a_page_that_is_wiped_or_stale_is_put_back(History *history, const void *commits)
{
    g_autofree uint8_t *zeros = g_malloc0(PAGE_BYTES), *noise = random_bytes(PAGE_BYTES);
    size_t newer = newer_page(history), older = PAGE_BYTES - newer;
    for (Ending ending = 0; ending < ENDING_COUNT; ending++) {
        for (size_t i = 0; i < 4; i++) {
            history_end(history, ending);
            overwrite(history, i % 2 ? zeros : noise, PAGE_BYTES, i / 2 ? newer : older);
            bool is_known = ending == CLOSED || (ending == KILLED && i / 2);
            g_assert_cmpint(opens_as(history, "newer"), ==, is_known);
        }
    }
    for (Ending ending = CLOSED; ending <= KILLED; ending++) {
        history_end(history, ending);
        overwrite(history, bytes_of(history->older), METAS_BYTES, 0);
        g_assert_true(opens_as(history, "newer"));
    }
}

static void test_a_power_cut_in_mid_commit_is_no_damage(History *history, const void *commits)
{
    for (Ending ending = POWER_CUT; ending <= FIRST_RELEASE; ending++) {
        history_end(history, ending);
        overwrite(history, bytes_of(history->older), METAS_BYTES, 0);
        g_assert_true(opens_as(history, "older"));
    }
}

static void test_an_older_commit_opens_only_with_consent(History *history, const void *commits)
{
    save(history, "data.mdb", history->older);
    g_autoptr(GError) error = NULL;
    g_assert_null(store_open(history->fixture->directory, &error));
    g_assert_nonnull(strstr(error->message, "store/accept-loss"));

    save(history, "accept-loss", history->older);

    g_assert_true(opens_as(history, "older"));
    g_assert_null(load(history, "accept-loss"));
    g_assert_true(opens_as(history, "older"));
}

static void test_damage_to_an_open_store_is_not_built_on(History *history, const void *commits)
{
    fixture_reopen(history->fixture);
    size_t newer = newer_page(history);
    overwrite(history, bytes_of(history->newer) + PAGE_BYTES - newer, PAGE_BYTES, newer);

    g_assert_true(put(history->fixture->store, "other", "text"));

    g_clear_pointer(&history->fixture->store, store_free);
    g_assert_true(opens_as(history, "newer"));
}

/* With the last commit on either page. */
static void add(const char *name, void (*test)(History *history, const void *commits))
{
    for (size_t commits = 3; commits <= 4; commits++) {
        g_autofree char *path = g_strdup_printf("/meta-pages/%s/%zu", name, commits);
        g_test_add(path, History, GSIZE_TO_POINTER(commits), history_set_up, test,
                   history_tear_down);
    }
}

static void ignore_message(const char *domain, GLogLevelFlags level, const char *text, void *data)
{
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_log_set_handler(NULL, G_LOG_LEVEL_MESSAGE, ignore_message, NULL);
    mounts_make_private();
    add("a-sound-store-opens-unchanged", test_a_sound_store_opens_unchanged);
    add("no-flipped-bit-opens-an-older-commit", test_no_flipped_bit_opens_an_older_commit);
    add("a-page-that-is-wiped-or-stale-is-put-back",
        test_a_page_that_is_wiped_or_stale_is_put_back);
    add("a-power-cut-in-mid-commit-is-no-damage", test_a_power_cut_in_mid_commit_is_no_damage);
    add("an-older-commit-opens-only-with-consent", test_an_older_commit_opens_only_with_consent);
    add("damage-to-an-open-store-is-not-built-on", test_damage_to_an_open_store_is_not_built_on);
    return g_test_run();
}

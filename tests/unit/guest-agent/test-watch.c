#include "tests/unit/guest-agent/fixture.h"

#define CHANGE(NAME) AGENT__FILE_CHANGE__FILE_CHANGE_##NAME

typedef struct {
    Link *link;
    Scratch *scratch;
    Exchange *exchange;
    unsigned seen;
} Watcher;

static void watcher_clear(Watcher *watcher)
{
    exchange_free(watcher->exchange);
    round_trip(watcher->link);
    link_unref(watcher->link);
    scratch_free(watcher->scratch);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Watcher, watcher_clear)

/* Runs `script`, then passes over other events until this one, and asserts that none is about a
 * name with "unseen" in it. */
static void expect(Watcher *watcher, const char *script, Agent__FileChange change, const char *name)
{
    scratch_expect(watcher->scratch, script, "");
    g_autofree char *wanted = g_build_filename(watcher->scratch, name, NULL);
    GPtrArray *events = watcher->exchange->messages;
    for (bool found = false; !found;) {
        RUN_UNTIL(watcher->seen < events->len || watcher->exchange->ended);
        g_assert_cmpuint(watcher->seen, <, events->len);
        const Agent__FileEvent *event = events->pdata[watcher->seen++];
        g_autofree char *path = g_strndup((char *)event->path.data, event->path.len);
        g_assert_null(strstr(path, "unseen"));
        found = event->change == change && g_str_equal(path, wanted);
    }
}

/* Watches `top`, which `script` makes. */
static Watcher watcher_start(const char *script, bool recursive)
{
    Watcher watcher = {.link = fixture_link_new(), .scratch = scratch_new()};
    scratch_expect(watcher.scratch, script, "");
    g_autofree char *path = g_build_filename(watcher.scratch, "top", NULL);
    Agent__WatchRequest request = AGENT__WATCH_REQUEST__INIT;
    request.path = text_bytes(path);
    request.recursive = recursive;
    watcher.exchange = exchange_open(watcher.link, REQUEST(WATCH, watch, &request),
                                     &agent__file_event__descriptor);
    expect(&watcher, "", CHANGE(WATCHING), "top");
    return watcher;
}

static void test_a_folder_alone(void)
{
    g_auto(Watcher) watcher = watcher_start("mkdir -p top/sub", false);
    expect(&watcher, ": >unseen; : >top/sub/unseen; : >top/f", CHANGE(CREATED), "top/f");
    expect(&watcher, "echo x >>top/f", CHANGE(MODIFIED), "top/f");
    expect(&watcher, "mv top/f top/g", CHANGE(REMOVED), "top/f");
    expect(&watcher, "", CHANGE(CREATED), "top/g");
    expect(&watcher, "mv top elsewhere", CHANGE(REMOVED), "top");
    exchange_expect_success(watcher.exchange);
}

static void test_folders_that_come_move_and_go(void)
{
    g_auto(Watcher) watcher = watcher_start("mkdir -p top/old", true);
    expect(&watcher, ": >top/old/f", CHANGE(CREATED), "top/old/f");
    expect(&watcher, "mkdir -p top/a/b/c; : >top/a/b/c/f", CHANGE(CREATED), "top/a/b/c/f");
    expect(&watcher, "mv top/a top/z; : >top/z/b/g", CHANGE(CREATED), "top/z/b/g");
    expect(&watcher, "mv top/z away", CHANGE(REMOVED), "top/z");
    expect(&watcher, ": >away/b/unseen; rm -r top", CHANGE(REMOVED), "top");
    exchange_expect_success(watcher.exchange);
}

static void test_a_file_that_an_editor_replaces(void)
{
    g_auto(Watcher) watcher = watcher_start(": >top", false);
    expect(&watcher, ": >unseen; mv unseen top", CHANGE(CREATED), "top");
    expect(&watcher, "echo x >>top", CHANGE(MODIFIED), "top");
    expect(&watcher, "ln top other; rm top", CHANGE(REMOVED), "top");
    exchange_expect_success(watcher.exchange);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/watch/folder", test_a_folder_alone);
    g_test_add_func("/watch/recursive", test_folders_that_come_move_and_go);
    g_test_add_func("/watch/replaced-file", test_a_file_that_an_editor_replaces);
    return g_test_run();
}

#include "images/programs/tool.h"
#include "tests/unit/images/fixture.h"

typedef struct {
    Task *to_cancel;
    int pid; /* from the script's first line */
    char last[32];
} Watcher;

static void watch(const char *line, void *data)
{
    Watcher *watcher = data;
    if (!watcher->pid)
        watcher->pid = (int)g_ascii_strtoll(line, NULL, 10);
    g_strlcpy(watcher->last, line, sizeof watcher->last);
    if (watcher->to_cancel)
        task_cancel(watcher->to_cancel);
}

static bool run(const char *script, bool cleans_up, Watcher *watcher, GError **error)
{
    Tool tool = {
        .name = "script",
        .argv = (const char *[]){"sh", "-c", script, NULL},
        .cleans_up = cleans_up,
        .on_line = watch,
        .data = watcher,
    };
    return tool_run(&tool, watcher->to_cancel, error);
}

static void test_failure_quotes_the_cause(void)
{
    const struct {
        const char *script;
        TineError code;
        const char *words;
    } cases[] = {
        {"echo a; echo 'E: cause' >&2; echo 'E: effect'; exit 1", TINE_ERROR_FAILED,
         "script failed: E: cause"},
        {"echo a; printf 'last\\033words'; exit 1", TINE_ERROR_FAILED, "failed: last words"},
        {"printf '%099999d\\nshort\\n\\n' 0; exit 1", TINE_ERROR_FAILED, "failed: short"},
        {"echo 'tar: No space left on device'; exit 2", TINE_ERROR_EXHAUSTED, "No space"},
        {"exit 3", TINE_ERROR_FAILED, "status 3"},
        {"kill -9 $$", TINE_ERROR_FAILED, "signal 9"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_false(run(cases[i].script, false, &(Watcher){0}, &error));
        assert_error_says(error, cases[i].code, cases[i].words);
    }
}

static void test_missing_program_is_named(void)
{
    Tool tool = {.name = "absent", .argv = (const char *[]){"/nonexistent/absent", NULL}};
    g_autoptr(GError) error = NULL;
    g_assert_false(tool_run(&tool, NULL, &error));
    assert_error_says(error, TINE_ERROR_FAILED, "cannot start absent");
}

static void test_background_child_does_not_outlive_it(void)
{
    Watcher watcher = {0};
    g_assert_true(run("sleep infinity & echo $!", false, &watcher, NULL));
    assert_process_ends(watcher.pid);
}

static void test_cancelling_ends_its_children(void)
{
    g_autoptr(Task) task = task_new(NULL, NULL);
    Watcher watcher = {.to_cancel = task};
    g_autoptr(GError) error = NULL;
    g_assert_false(run("trap '' TERM; sleep infinity & echo $!; wait", false, &watcher, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_CANCELLED);
    assert_process_ends(watcher.pid);
}

static void test_cancelling_lets_it_clean_up(void)
{
    g_autoptr(Task) task = task_new(NULL, NULL);
    Watcher watcher = {.to_cancel = task};
    g_assert_false(run("sleep infinity & trap 'echo cleaned; exit' TERM; echo $!; wait", true,
                       &watcher, NULL));
    g_assert_cmpstr(watcher.last, ==, "cleaned");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/tool/failure-quotes-the-cause", test_failure_quotes_the_cause);
    g_test_add_func("/tool/missing-program-is-named", test_missing_program_is_named);
    g_test_add_func("/tool/background-child-does-not-outlive-it",
                    test_background_child_does_not_outlive_it);
    g_test_add_func("/tool/cancelling-ends-its-children", test_cancelling_ends_its_children);
    g_test_add_func("/tool/cancelling-lets-it-clean-up", test_cancelling_lets_it_clean_up);
    return g_test_run();
}

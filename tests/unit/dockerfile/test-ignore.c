#include "images/dockerfile/ignore.h"

static Ignore *parse(const char *text, GError **error)
{
    return ignore_parse(text, strlen(text), error);
}

/* The paths are separated by spaces. */
static void expect_all(const Ignore *ignore, const char *paths, bool excluded)
{
    g_auto(GStrv) each = g_strsplit(paths, " ", -1);
    for (GStrv path = each; *path; path++)
        if (ignore_excludes(ignore, *path) != excluded)
            g_error("%s is %s", *path, excluded ? "kept" : "left out");
}

static void test_patterns_match_as_in_docker(void)
{
    static const char *const cases[][3] = {
        {"*.log", "a.log .log a.log/b caf\xe9.log", "d/a.log a.logs"},
        {"*/tmp?", "d/tmp1 d/tmpé/x", "tmp1 d/e/tmp1 d/tmp d/tmp/x"},
        {"**/*.o", "a.o d/e/a.o", "a.c"},
        {"a/**/z\nb/**", "a/z a/b/c/z b/c", "a/bz b"},
        {"**.o", "a.o d/a.o", "ao"},
        {"[a-c]1\n[^a-c]2\n\\*3\n(x)+", "b1 d2 *3 (x)+", "d1 b2 /2 a3 x"},
        {"/a/\n./b/../c\n.\n../d", "a a/x c", "b d ab"},
        {"*.md\n!README*.md\nREADME-secret.md", "a.md README-secret.md", "README.md"},
        {"*\n! src\nsrc/*.tmp", "a src/a.tmp", "src src/a.c"},
        {"\xef\xbb\xbf"
         "a\r\n# b\r\n\r\n  c \t\r\n #d",
         "a c #d", "b"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Ignore) ignore = parse(cases[i][0], NULL);
        expect_all(ignore, cases[i][1], true);
        expect_all(ignore, cases[i][2], false);
    }
}

static void test_only_folders_with_exceptions_are_searched(void)
{
    g_autoptr(Ignore) ignore = parse("*\n!a/b/keep\n!c/*/keep\nc/never", NULL);
    g_assert_true(ignore_may_except_within(ignore, "a"));
    g_assert_true(ignore_may_except_within(ignore, "a/b"));
    g_assert_true(ignore_may_except_within(ignore, "c/d"));
    g_assert_false(ignore_may_except_within(ignore, "a/c"));
    g_assert_false(ignore_may_except_within(ignore, "c/never"));
    g_assert_false(ignore_may_except_within(ignore, "other"));
}

static void test_a_malformed_pattern_is_refused_with_its_line(void)
{
    static const char *const texts[] = {"a\n[b", "a\nb\\", "a\n!", "a\n[z-a]", "a\n[a-"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(parse(texts[i], &error));
        g_assert_true(g_str_has_prefix(error->message, "line 2: "));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ignore/patterns", test_patterns_match_as_in_docker);
    g_test_add_func("/ignore/search", test_only_folders_with_exceptions_are_searched);
    g_test_add_func("/ignore/malformed", test_a_malformed_pattern_is_refused_with_its_line);
    return g_test_run();
}

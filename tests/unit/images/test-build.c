#include "cow-store/base/file.h"
#include "images/build.h"
#include "images/debian/mirrors.h"
#include "tests/unit/images/fixture.h"

enum {
    NOBODY = 65534
};

/* Gives apt a configuration whose only source is `line`. */
static void set_source(const Scratch *apt, const char *line)
{
    g_autofree char *settings = g_strdup_printf("Dir::Etc \"%s\";", apt);
    g_autofree char *path = scratch_write(apt, "test.conf", settings, strlen(settings));
    scratch_write_text(apt, "sources.list", line);
    g_setenv("APT_CONFIG", path, true);
}

static void assert_build_fails(Task *task, TineError code, const char *words)
{
    g_autoptr(Scratch) scratch = scratch_new();
    ImageBuildOptions options = {.directory = scratch, .uid = NOBODY, .gid = NOBODY};
    g_autoptr(GError) error = NULL;

    g_assert_null(image_build(recipe_find("base"), &options, task, &error));

    assert_error_says(error, code, words);
    g_auto(GStrv) left = directory_list(scratch);
    g_assert_cmpstr(left[0], ==, NULL);
}

static void test_missing_program_names_its_package(void)
{
    g_autofree char *path = g_strdup(g_getenv("PATH"));
    g_setenv("PATH", "/nonexistent", true);
    assert_build_fails(NULL, TINE_ERROR_WRONG_STATE, "install the package supermin");
    g_setenv("PATH", path, true);
}

static void test_host_without_debian_takes_the_default_mirror_or_the_setting(void)
{
    g_autoptr(Scratch) apt = scratch_new();
    set_source(apt, "deb file:/nonexistent noble main");
    g_autofree char *settings = NULL, *same_settings = NULL;

    g_auto(GStrv) by_default = mirrors_list("bookworm", "", &settings, NULL);
    g_auto(GStrv) by_setting = mirrors_list("bookworm", "file:/mine", &same_settings, NULL);

    g_assert_cmpuint(g_strv_length(by_default), ==, 4);
    g_assert_true(g_str_has_suffix(by_default[1], "/debian"));
    g_assert_true(g_str_has_suffix(by_default[3], "/debian-security"));
    for (GStrv uri = by_setting; *uri; uri++)
        g_assert_true(g_str_has_prefix(*uri, "file:"));
    g_assert_true(g_strv_contains((const char *const *)by_setting, "file:/mine"));
}

static void test_source_without_debians_signature_is_refused(void)
{
    g_autoptr(Scratch) apt = scratch_new();
    scratch_write_text(apt, "vendor/dists/bookworm/Release", "Origin: Debian\nSuite: bookworm\n");
    g_autofree char *line = g_strdup_printf("deb [trusted=yes] file:%s/vendor bookworm main", apt);
    set_source(apt, line);
    assert_build_fails(NULL, TINE_ERROR_UNAVAILABLE, "is not signed");
}

static void cancel(const char *step, uint64_t done, uint64_t total, void *task)
{
    task_cancel(*(Task **)task);
}

static void test_cancelled_build_leaves_nothing(void)
{
    g_autoptr(Scratch) apt = scratch_new();
    set_source(apt, "deb file:/nonexistent bookworm main");
    g_autoptr(Task) task = NULL;
    task = task_new(cancel, &task);
    assert_build_fails(task, TINE_ERROR_CANCELLED, "cannot build the image 'base'");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/build/missing-program-names-its-package",
                    test_missing_program_names_its_package);
    g_test_add_func("/build/host-without-debian",
                    test_host_without_debian_takes_the_default_mirror_or_the_setting);
    g_test_add_func("/build/source-without-debians-signature-is-refused",
                    test_source_without_debians_signature_is_refused);
    g_test_add_func("/build/cancelled-build-leaves-nothing", test_cancelled_build_leaves_nothing);
    return g_test_run();
}

#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "engine/host/settings.h"

static Settings parse(const char *text)
{
    Settings settings;
    g_autoptr(GError) error = NULL;
    settings_parse("f", text, strlen(text), &settings, &error);
    g_assert_no_error(error);
    return settings;
}

static void test_an_empty_file_gives_the_defaults(void)
{
    Settings settings = parse("");
    g_assert_cmpuint(settings.store_quota_bytes, ==, SETTING_UNLIMITED);
    g_assert_cmpuint(settings.cache_budget_bytes, ==, UINT64_C(4) << 30);
    g_assert_cmpuint(settings.pool_size, ==, 4);
    g_assert_cmpuint(settings.gc_delay_ms, ==, 30000);
    g_assert_cmpuint(settings.max_vms, ==, 10000);
    g_assert_cmpuint(settings.max_running_vms, ==, 2000);
    g_assert_cmpuint(settings.max_forks, ==, 1000);
    g_assert_true(settings.memory_check);
    g_assert_cmpuint(settings.memory_reserve_bytes, ==, 256 << 20);
}

static void test_a_file_from_any_editor_is_read(void)
{
    Settings settings = parse("\xef\xbb\xbf# caf\xe9\r\n\r\n"
                              "store-quota=1.5gb\r\n"
                              "\tgc-delay\t=  never # for now\r"
                              "memory-check = off\n"
                              "pool-size\xc2\xa0= 0\xc2\xa0# pasted");
    g_assert_cmpuint(settings.store_quota_bytes, ==, 1536 << 20);
    g_assert_cmpuint(settings.gc_delay_ms, ==, SETTING_UNLIMITED);
    g_assert_false(settings.memory_check);
    g_assert_cmpuint(settings.pool_size, ==, 0);
    g_assert_cmpuint(parse("gc-delay = 1h30m").gc_delay_ms, ==, 5400000);
}

static void test_a_mistake_is_refused_with_its_line(void)
{
    const char *cases[][2] = {
        {"\n# x\nquota = 1G", "f:3: there is no setting 'quota'; the settings are store-quota, *"},
        {"max-vms = 1\r\n\r\nmax-vms = 1", "f:3: max-vms is already set on line 1"},
        {"max-vms = 0", "f:1: max-vms: '0' is not a whole number from 1 to 1000000"},
        {"store-quota = lots", "f:1: store-quota: 'lots' is not a size *; 'none' turns it off"},
        {"store-quota = 1G#", "f:1: store-quota: '1G#' is not a size *"},
        {"gc-delay =", "f:1: gc-delay: '' is not a duration *"},
        {"memory-reserve = none", "f:1: memory-reserve: 'none' is not a size such as 512M or 2G"},
        {"memory-check = yes", "f:1: memory-check: 'yes' is neither on nor off"},
        {"tls-key = \"a b\"", "f:1: tls-key: write its value without quotes"},
        {"[store]", "f:1: '[store]' is not of the form 'key = value'"},
        {"max-vms = \033[2J", "f:1: the line is not plain text in UTF-8"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        settings_parse("f", cases[i][0], strlen(cases[i][0]), &(Settings){0}, &error);
        g_assert_error(error, TINE_ERROR, TINE_ERROR_INVALID);
        if (!g_pattern_match_simple(cases[i][1], error->message))
            g_assert_cmpstr(error->message, ==, cases[i][1]);
    }
}

static void test_only_a_missing_file_is_passed_over(void)
{
    g_autofree char *home = g_dir_make_tmp(NULL, NULL);
    g_autofree char *path = g_build_filename(home, SETTINGS_FILE, NULL);
    Settings settings;
    g_assert_true(settings_load(home, &settings, NULL));

    g_assert_no_errno(symlink("nowhere", path));
    g_assert_false(settings_load(home, &settings, NULL));
    g_assert_no_errno(unlink(path));
    g_assert_no_errno(mkfifo(path, 0600));
    g_assert_false(settings_load(home, &settings, NULL));
    g_assert_no_errno(unlink(path));

    g_assert_true(g_file_set_contents(path, "pool-size = 7\n", -1, NULL));
    g_unsetenv("TINE_POOL_SIZE");
    g_assert_true(settings_load(home, &settings, NULL));
    g_assert_cmpuint(settings.pool_size, ==, 7);
    g_setenv("TINE_POOL_SIZE", "2", true);
    g_assert_true(settings_load(home, &settings, NULL));
    g_assert_cmpuint(settings.pool_size, ==, 2);
    g_assert_true(path_remove(home, NULL));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/settings/defaults", test_an_empty_file_gives_the_defaults);
    g_test_add_func("/settings/any-editor", test_a_file_from_any_editor_is_read);
    g_test_add_func("/settings/mistakes", test_a_mistake_is_refused_with_its_line);
    g_test_add_func("/settings/file", test_only_a_missing_file_is_passed_over);
    return g_test_run();
}

#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "tests/unit/secrets/fixture.h"

static char *path_of(const Fixture *fixture, const char *name)
{
    return g_build_filename(fixture->folder, "secrets", name, NULL);
}

static void overwrite(const Fixture *fixture, const char *name, const char *text)
{
    g_autofree char *path = path_of(fixture, name);
    g_assert_true(file_save(path, text, strlen(text), NULL));
}

static void reopen(Fixture *fixture)
{
    g_autofree char *directory = path_of(fixture, NULL);
    vault_close(fixture->vault);
    fixture->vault = vault_open(directory, NULL);
    g_assert_nonnull(fixture->vault);
}

static void assert_lists(const Fixture *fixture, const char *expected)
{
    g_auto(GStrv) names = vault_list(fixture->vault);
    g_autofree char *joined = g_strjoinv(" ", names);
    g_assert_cmpstr(joined, ==, expected);
}

static void test_all_is_the_same_after_a_restart(Fixture *fixture, const void *data)
{
    g_autofree char *pem = g_strdup(authority_certificate(vault_authority(fixture->vault, NULL)));
    g_assert_true(vault_set(fixture->vault, "TOKEN", "changed", 7, NULL));
    g_assert_true(vault_set(fixture->vault, "A", "a", 1, NULL));
    g_assert_true(vault_set(fixture->vault, "GONE", "b", 1, NULL));
    g_assert_true(vault_remove(fixture->vault, "GONE", NULL));
    reopen(fixture);

    assert_lists(fixture, "A TOKEN");
    g_autofree char *value = vault_value(fixture->vault, "TOKEN");
    g_assert_cmpstr(value, ==, "changed");
    g_autofree char *placeholder = vault_placeholder(fixture->vault, "TOKEN");
    g_assert_cmpstr(placeholder, ==, fixture->placeholder);
    g_assert_cmpstr(authority_certificate(vault_authority(fixture->vault, NULL)), ==, pem);
}

static void test_only_the_owner_can_read_it(Fixture *fixture, const void *data)
{
    g_assert_nonnull(vault_authority(fixture->vault, NULL));
    static const char *const names[] = {".", "vault", "values", "values/TOKEN", "authority.pem"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = path_of(fixture, names[i]);
        struct stat status;
        g_assert_no_errno(stat(path, &status));
        g_assert_cmpuint(status.st_mode & 077, ==, 0);
    }
}

static void test_a_new_home_is_empty_and_its_own(Fixture *fixture, const void *data)
{
    g_autofree char *directory = g_build_filename(fixture->folder, "other", NULL);
    Vault *other = vault_open(directory, NULL);
    g_autofree char *placeholder = vault_placeholder(other, "TOKEN");
    g_assert_cmpstr(placeholder, !=, fixture->placeholder);
    g_autoptr(GError) error = NULL;
    g_assert_false(vault_require(other, "TOKEN", &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_NOT_FOUND);
    g_assert_false(vault_remove(other, "TOKEN", NULL));
    vault_close(other);
    g_assert_false(g_file_test(directory, G_FILE_TEST_EXISTS));
}

static void assert_refused(Fixture *fixture, const char *name, const char *value, size_t size)
{
    g_autoptr(GError) error = NULL;
    g_assert_false(vault_set(fixture->vault, name, value, size, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_INVALID);
    g_assert_null(strstr(error->message, "hush"));
    g_assert_null(strchr(error->message, '\n'));
}

static void test_bad_input_is_refused_and_not_repeated(Fixture *fixture, const void *data)
{
    g_autofree char *long_text = g_strnfill(16 * 1024 + 1, 'x');
    const char *const names[] = {"", "1A", "../vault", "A B", "A\n", "A=hush", long_text};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        assert_refused(fixture, names[i], "hush", 4);
    const char *const values[] = {"", "hush\r\nHost: other", " hush", "hush ", long_text};
    for (size_t i = 0; i < G_N_ELEMENTS(values); i++)
        assert_refused(fixture, "TOKEN", values[i], strlen(values[i]));
    assert_refused(fixture, "TOKEN", "hush\0hush", 9);

    g_autofree char *value = vault_value(fixture->vault, "TOKEN");
    g_assert_cmpstr(value, ==, VALUE);
}

static void test_damage_is_contained(Fixture *fixture, const void *data)
{
    overwrite(fixture, "values/BAD", "two\nlines");
    overwrite(fixture, "values/TOKEN.new", "half");
    overwrite(fixture, "authority.pem", "nonsense");
    reopen(fixture);

    assert_lists(fixture, "TOKEN");
    g_autofree char *draft = path_of(fixture, "values/TOKEN.new");
    g_assert_false(g_file_test(draft, G_FILE_TEST_EXISTS));
    g_autoptr(GError) error = NULL;
    g_assert_null(vault_authority(fixture->vault, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_DAMAGED);
}

static void test_a_newer_format_is_refused(Fixture *fixture, const void *data)
{
    overwrite(fixture, "vault", "tine-vault 2\n");
    g_autofree char *directory = path_of(fixture, NULL);
    g_autoptr(GError) error = NULL;
    g_assert_null(vault_open(directory, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_UNSUPPORTED);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    fixture_add("/vault/all-is-the-same-after-a-restart", test_all_is_the_same_after_a_restart);
    fixture_add("/vault/only-the-owner-can-read-it", test_only_the_owner_can_read_it);
    fixture_add("/vault/a-new-home-is-empty-and-its-own", test_a_new_home_is_empty_and_its_own);
    fixture_add("/vault/bad-input-is-refused-and-not-repeated",
                test_bad_input_is_refused_and_not_repeated);
    fixture_add("/vault/damage-is-contained", test_damage_is_contained);
    fixture_add("/vault/a-newer-format-is-refused", test_a_newer_format_is_refused);
    return g_test_run();
}

#include "grpc-api/clients/common/copy/location.h"

static void test_a_colon_names_a_vm_unless_the_path_is_plainly_local(void)
{
    static const char *const cases[][3] = {
        {"web:/etc/a:b", "web", "/etc/a:b"},
        {"vm/web:notes", "vm/web", "notes"},
        {"web:", "web", "/"},
        {"./a:b", NULL, "./a:b"},
        {"/tmp/a:b", NULL, "/tmp/a:b"},
        {"logs/12:00", NULL, "logs/12:00"},
        {".a:b", NULL, ".a:b"},
        {":a", NULL, ":a"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Location) location = location_parse(cases[i][0]);
        g_assert_cmpstr(location.vm, ==, cases[i][1]);
        g_assert_cmpstr(location.path, ==, cases[i][2]);
    }
}

static void test_a_copy_lands_where_docker_would_put_it(void)
{
    static const struct {
        const char *source;
        const char *destination;
        Found at_source;
        Found at_destination;
        const char *target;
    } cases[] = {
        {"a/file", "new", FOUND_OTHER, FOUND_NOTHING, "new"},
        {"a/file", "new.", FOUND_OTHER, FOUND_NOTHING, "new."},
        {"a/file", "new/", FOUND_OTHER, FOUND_NOTHING, NULL},
        {"a/file", "old", FOUND_OTHER, FOUND_OTHER, "old"},
        {"a/file", "old/", FOUND_OTHER, FOUND_FOLDER, "old/file"},
        {"a/dir", "new/", FOUND_FOLDER, FOUND_NOTHING, "new"},
        {"a/dir/.", "new/.", FOUND_FOLDER, FOUND_NOTHING, "new"},
        {"a/dir", "old", FOUND_FOLDER, FOUND_OTHER, NULL},
        {"a/dir/", "old", FOUND_FOLDER, FOUND_FOLDER, "old/dir"},
        {"a/dir", "/", FOUND_FOLDER, FOUND_FOLDER, "/dir"},
        {"a/dir/.", "old", FOUND_FOLDER, FOUND_FOLDER, "old/."},
        {"a/..", "old", FOUND_FOLDER, FOUND_FOLDER, "old/."},
        {"/", "old", FOUND_FOLDER, FOUND_FOLDER, "old/."},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Location) source = location_parse(cases[i].source);
        g_auto(Location) destination = location_parse(cases[i].destination);
        g_autoptr(GError) error = NULL;
        g_autofree char *target = location_target(&source, cases[i].at_source, &destination,
                                                  cases[i].at_destination, &error);
        g_assert_cmpstr(target, ==, cases[i].target);
        g_assert_true(!target == !!error);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/location/colons", test_a_colon_names_a_vm_unless_the_path_is_plainly_local);
    g_test_add_func("/location/targets", test_a_copy_lands_where_docker_would_put_it);
    return g_test_run();
}

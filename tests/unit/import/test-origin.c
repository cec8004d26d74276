#include <glib/gstdio.h>

#include "grpc-api/clients/cli/image/origin.h"

static void test_only_what_names_a_registry_is_pulled(void)
{
    static const struct {
        const char *text, *path, *reference, *tag;
    } cases[] = {
        {"-", .path = "-"},
        {"alpine", .path = "alpine"},
        {"alpine:3", .path = "alpine:3"},
        {"team/app:1", .path = "team/app:1"},
        {"out.d/app.tar", .path = "out.d/app.tar"},
        {"./a.b/app:1", .path = "./a.b/app:1"},
        {"here.d/app:1", .path = "here.d/app:1"},
        {"oci:here", .path = "oci:here"},
        {"oci:layout", .path = "layout"},
        {"oci-archive:a.tar:v1", .path = "a.tar", .tag = "v1"},
        {"docker-archive:a.tar:team/app:1", .path = "a.tar", .tag = "team/app:1"},
        {"docker://alpine", .reference = "alpine"},
        {"127.0.0.1:5000/app", .reference = "127.0.0.1:5000/app"},
        {"[::1]:5000/app", .reference = "[::1]:5000/app"},
        {"registry.example.com/team/app:1.2", .reference = "registry.example.com/team/app:1.2"},
        {"example.com/app@sha256:00", .reference = "example.com/app@sha256:00"},
    };
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_assert_no_errno(g_chdir(folder));
    g_assert_no_errno(g_mkdir("here.d", 0700));
    g_assert_no_errno(g_mkdir("oci:here", 0700));

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Origin) origin = {0};
        g_assert_true(origin_parse(cases[i].text, &origin, NULL));
        g_assert_cmpstr(origin.path, ==, cases[i].path);
        g_assert_cmpstr(origin.reference, ==, cases[i].reference);
        g_assert_cmpstr(origin.tag, ==, cases[i].tag);
    }
    g_rmdir("here.d");
    g_rmdir("oci:here");
    g_rmdir(folder);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/origin/only-what-names-a-registry-is-pulled",
                    test_only_what_names_a_registry_is_pulled);
    return g_test_run();
}

#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

#define ARGV(...) ((char *[]){"verb", __VA_ARGS__, NULL})

static void test_options_stand_on_either_side_of_arguments(void)
{
    g_auto(Invocation) invocation = {0};
    g_assert_true(invocation_parse(&invocation, &command_fork,
                                   ARGV("-n3", "web", "--prefix=a=b", "--exact"), NULL));
    g_assert_cmpstrv(invocation.arguments, ((char *[]){"web", NULL}));
    g_assert_cmpuint(invocation_number(&invocation, "count"), ==, 3);
    g_assert_cmpstr(invocation_text(&invocation, "prefix"), ==, "a=b");
    g_assert_true(invocation_has(&invocation, "exact"));
    g_assert_false(invocation_has(&invocation, "json"));
}

static void test_a_guest_command_keeps_its_own_options(void)
{
    g_auto(Invocation) invocation = {0};
    g_assert_true(invocation_parse(&invocation, &command_exec,
                                   ARGV("web", "-itw", "/", "ls", "-d", "--", "", "--help"), NULL));
    g_assert_cmpstrv(invocation.arguments,
                     ((char *[]){"web", "ls", "-d", "--", "", "--help", NULL}));
    g_assert_true(invocation_has(&invocation, "tty"));
    g_assert_false(invocation_has(&invocation, "detach"));
    g_assert_false(invocation.wants_help);
}

static void test_the_last_value_of_a_key_counts(void)
{
    g_auto(Invocation) invocation = {0};
    g_assert_true(invocation_parse(&invocation, &command_ls,
                                   ARGV("-l", "a=1", "-l", "b=", "--label", "a=x=y"), NULL));
    Tine__V1__ListRequest request = TINE__V1__LIST_REQUEST__INIT;
    invocation_put_pairs(&invocation, &request.base, "labels", "label");
    g_assert_cmpuint(request.n_labels, ==, 2);
    g_assert_cmpstr(request.labels[0]->value, ==, "x=y");
    g_assert_cmpstr(request.labels[1]->key, ==, "b");
    g_assert_cmpstr(request.labels[1]->value, ==, "");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/invocation/order", test_options_stand_on_either_side_of_arguments);
    g_test_add_func("/invocation/guest-command", test_a_guest_command_keeps_its_own_options);
    g_test_add_func("/invocation/pairs", test_the_last_value_of_a_key_counts);
    return g_test_run();
}

#include "guest-agent/process/environment.h"
#include "tests/unit/guest-agent/fixture.h"

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(User, user_clear)

static void expect_user(const Scratch *scratch, const char *wanted, const char *expected)
{
    g_autofree char *passwd = g_build_filename(scratch, "passwd", NULL);
    g_autofree char *group = g_build_filename(scratch, "group", NULL);
    g_auto(User) user = {0};
    Failure failure;
    g_autoptr(GString) found = g_string_new(NULL);
    if (user_find(wanted, passwd, group, &user, &failure))
        g_string_printf(found, "%s %u:%u %s %s", user.name, user.uid, user.gid, user.home,
                        user.shell);
    else
        g_string_assign(found, failure.message);
    for (size_t i = 0; i < user.group_count; i++)
        g_string_append_printf(found, " %u", user.groups[i]);
    g_assert_cmpstr(found->str, ==, expected);
}

static void test_users_come_from_the_files(void)
{
    g_autoptr(Scratch) scratch = scratch_new();
    scratch_expect(
        scratch,
        "printf 'root:x:0:0::/root:/bin/bash\\nbroken\\nann:x:10:20::/home/ann:\\n' >passwd;"
        "printf 'ann:x:20:ann\\nsudo:x:27:bob,ann\\nstaff:x:50:anna\\n' >group",
        "");
    expect_user(scratch, "", "root 0:0 /root /bin/bash 0");
    expect_user(scratch, "ann", "ann 10:20 /home/ann /bin/sh 20 27");
    expect_user(scratch, "10", "ann 10:20 /home/ann /bin/sh 20 27");
    expect_user(scratch, "ann:staff", "ann 10:50 /home/ann /bin/sh 50");
    expect_user(scratch, "77:88", "77 77:88 / /bin/sh 88");
    expect_user(scratch, "bob", "the VM has no user 'bob'");
    expect_user(scratch, "ann:wheel", "the VM has no group 'wheel'");
    expect_user(scratch, "4294967296", "the VM has no user '4294967296'");
    expect_user(scratch, "-1", "the VM has no user '-1'");
}

static void test_root_needs_no_files(void)
{
    g_autoptr(Scratch) scratch = scratch_new();
    expect_user(scratch, "", "root 0:0 /root /bin/sh 0");
    expect_user(scratch, "root", "root 0:0 /root /bin/sh 0");
}

static void test_variables_replace_those_of_a_login(void)
{
    const User user = {.name = "ann", .home = "/home/ann", .shell = "/bin/sh"};
    Agent__Variable home = {.key = "HOME", .value = "a=b"};
    Agent__Variable other = {.key = "HOM", .value = ""};
    const Agent__Start start = {.n_environment = 2,
                                .environment = (Agent__Variable *[]){&home, &other}};
    Failure failure;
    char **environment = environment_new(&start, &user, &failure);
    g_assert_cmpstr(g_environ_getenv(environment, "HOME"), ==, "a=b");
    g_assert_cmpstr(g_environ_getenv(environment, "HOM"), ==, "");
    g_assert_cmpstr(g_environ_getenv(environment, "USER"), ==, "ann");
    environment_free(&environment);

    other.key = "A=B";
    g_assert_null(environment_new(&start, &user, &failure));
    g_assert_cmpint(failure.code, ==, AGENT__CODE__CODE_INVALID);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/user/from-files", test_users_come_from_the_files);
    g_test_add_func("/user/root-without-files", test_root_needs_no_files);
    g_test_add_func("/user/environment", test_variables_replace_those_of_a_login);
    return g_test_run();
}

#include <fcntl.h>
#include <linux/landlock.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "cow-store/base/scope.h"
#include "images/assemble/workspace.h"
#include "tests/unit/images/fixture.h"

static bool can_open(const char *folder, const char *name, int flags)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    auto_fd int fd = open(path, flags | O_CLOEXEC, 0600);
    return fd >= 0;
}

static bool can_bind(void)
{
    auto_fd int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    return bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
}

static void check_confined(const Scratch *own, const Scratch *other)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    g_assert_true(workspace_enter(own, false, NULL));

    g_assert_cmpint(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0), ==, 1);
    g_assert_true(can_open(own, "new", O_RDWR | O_CREAT));
    g_assert_true(can_open("/bin", "sh", O_RDONLY));
    g_assert_cmpint(can_open(other, "secret", O_RDONLY), ==, version < 1);
    g_assert_cmpint(can_open(other, "new", O_WRONLY | O_CREAT), ==, version < 1);
    g_assert_false(can_bind());
    g_assert_cmpint(kill(getppid(), 0) == 0, ==, version < 6);
}

static void test_holds_as_far_as_the_kernel_can(void)
{
    g_autoptr(Scratch) own = scratch_new();
    g_autoptr(Scratch) other = scratch_new();
    scratch_write_text(other, "secret", "text");

    pid_t child = fork();
    if (child == 0) {
        check_confined(own, other);
        _exit(EXIT_SUCCESS);
    }

    int status;
    g_assert_cmpint(waitpid(child, &status, 0), ==, child);
    g_assert_cmpint(status, ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/confine/holds-as-far-as-the-kernel-can", test_holds_as_far_as_the_kernel_can);
    return g_test_run();
}

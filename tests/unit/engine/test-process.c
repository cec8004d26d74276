#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/host/process.h"

static void test_a_library_finds_a_zombie_gone(void)
{
    int (*library_kill)(pid_t, int) = (int (*)(pid_t, int))dlsym(RTLD_DEFAULT, "kill");
    pid_t pid = fork();
    if (pid == 0)
        _exit(pause());
    int pidfd = process_open(pid);
    g_assert_cmpint(library_kill(pid, 0), ==, 0);

    g_assert_cmpint(library_kill(pid, SIGKILL), ==, 0);
    g_assert_true(process_await_exit(pidfd, -1));

    g_assert_true(library_kill(pid, 0) < 0 && errno == ESRCH);
    g_assert_cmpint(waitpid(pid, NULL, 0), ==, pid);
    close(pidfd);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/process/a-library-finds-a-zombie-gone", test_a_library_finds_a_zombie_gone);
    return g_test_run();
}

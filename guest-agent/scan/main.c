/* tine-scan: see contract.h. */
#include <err.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/scan/activity.h"
#include "guest-agent/scan/contract.h"
#include "guest-agent/scan/files.h"
#include "guest-agent/scan/git.h"

/* Freezing also puts in place whatever data had only reached the journal. */
static void write_out_files(void)
{
    scoped_fd root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || syncfs(root) < 0)
        err(EXIT_FAILURE, "cannot write the files to the disk");
    ioctl(root, FIFREEZE, 0);
    ioctl(root, FITHAW, 0);
}

/* Each level of a tree takes a descriptor. */
static void allow_deep_trees(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(EXIT_FAILURE, "this is for the engine's own use");
    bool in_guest = argv[1][0] != '/';
    bool wants_git = argc > 3 && strcmp(argv[3], SURVEY_GIT) == 0;
    const SurveyOptions options = {.follow = strcmp(argv[2], SURVEY_FOLLOW) == 0,
                                   .on_git_name = wants_git ? survey_git_name : NULL};
    if (in_guest)
        activity_stop();
    else if (!freopen(SURVEY_OUTPUT, "w", stdout) || chroot(argv[1]) < 0 || chdir("/") < 0)
        err(EXIT_FAILURE, "cannot enter the disk");
    static char buffer[64 * 1024];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    allow_deep_trees();

    if (strcmp(argv[1], SURVEY_LIVE) == 0) {
        survey_processes();
        survey_ports();
    }
    if (in_guest && argc > 3)
        write_out_files();
    Failure failure;
    for (char **path = argv + 3 + wants_git; *path; path++)
        if (!survey_files(*path, &options, &failure) ||
            (in_guest && !survey_memory_mounts(*path, &options, &failure)) ||
            (wants_git && !survey_git_above(*path, &failure)))
            errx(EXIT_FAILURE, "%s", failure.message);
    if (fflush(stdout) != 0)
        err(EXIT_FAILURE, "cannot write");
    return EXIT_SUCCESS;
}

#include "guest-agent/life/standby.h"

#include <err.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "guest-agent/core/home.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/files/folder.h"
#include "guest-agent/life/keeper.h"

#define UNITS "/run/systemd/system"
#define UNIT "tine-standby.service"

static const char unit[] = "[Unit]\n"
                           "Description=Standby for Tine's agent\n"
                           "DefaultDependencies=no\n"
                           "IgnoreOnIsolate=yes\n"
                           "StartLimitIntervalSec=0\n"
                           "[Service]\n"
                           "WorkingDirectory=" HOME_PATH "\n"
                           "ExecStart=" HOME_PATH "/" HOME_PROGRAM " standby\n"
                           "Restart=always\n"
                           "KillMode=process\n"
                           "OOMScoreAdjust=-1000\n";

bool standby_install(Failure *failure)
{
    if (!folder_make_all(path_from_text(UNITS "/sysinit.target.wants"), NULL) ||
        !text_file_write(HOME_SYSTEMD_MARK, "") || !text_file_write(UNITS "/" UNIT, unit) ||
        symlink("../" UNIT, UNITS "/sysinit.target.wants/" UNIT) < 0)
        return failure_from_errno(failure, "cannot install " UNIT);
    return true;
}

void standby_run(void)
{
    prctl(PR_SET_NAME, "tine-standby");
    int lock = open(KEEPER_LOCK, O_RDONLY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        err(1, "cannot wait for " HOME_PATH "/" KEEPER_LOCK);
    close(lock);

    /* The keeper must not be the service's main process, which systemd would stop at shutdown. */
    pid_t keeper = fork();
    if (keeper == 0)
        keeper_begin();
    _exit(keeper < 0);
}

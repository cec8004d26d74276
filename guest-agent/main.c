/* tine-agent: the program inside each VM. docs/guest.md describes it. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest-agent/boot/boot.h"
#include "guest-agent/core/home.h"
#include "guest-agent/life/keeper.h"
#include "guest-agent/life/standby.h"
#include "guest-agent/serve.h"

/* Nothing must happen on a host where somebody runs it by mistake. */
static bool is_at_home(void)
{
    return access(HOME_PROGRAM, X_OK) == 0 && access(KEEPER_LOCK, F_OK) == 0;
}

int main(int argc, char **argv)
{
    const char *command = argc > 1 ? argv[1] : "";
    if (getpid() == 1 && strcmp(argv[0], "/init") == 0)
        boot();
    if (strcmp(command, "keep") == 0 && is_at_home())
        keeper_run(serve);
    if (strcmp(command, "standby") == 0 && is_at_home())
        standby_run();
    if (strcmp(command, "accepts") == 0 && argc == 3) {
        puts(strcmp(argv[2], HOME_FORMAT) == 0 ? "accepted" : "refused");
        return 0;
    }
    fputs("tine-agent " TINE_VERSION " runs inside a VM, and is started by its kernel.\n", stderr);
    return 2;
}

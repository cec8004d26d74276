#include "grpc-api/cli/streams/terminal.h"

#include <stdbool.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "grpc-api/cli/streams/last-act.h"

static struct termios original;
static bool is_raw;

Tine__V1__TerminalSize terminal_size(void)
{
    struct winsize window = {0};
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && window.ws_col == 0; fd++)
        ioctl(fd, TIOCGWINSZ, &window);
    Tine__V1__TerminalSize size = TINE__V1__TERMINAL_SIZE__INIT;
    size.rows = window.ws_row ? window.ws_row : 24;
    size.columns = window.ws_col ? window.ws_col : 80;
    return size;
}

static void apply(void *settings)
{
    tcsetattr(STDIN_FILENO, TCSANOW, settings);
}

void terminal_make_raw(void)
{
    if (is_raw || tcgetattr(STDIN_FILENO, &original) < 0)
        return;
    is_raw = true;
    last_act_set(apply, &original);
    struct termios raw = original;
    cfmakeraw(&raw);
    apply(&raw);
}

void terminal_restore(void)
{
    if (!is_raw)
        return;
    apply(&original);
    last_act_set(NULL, NULL);
    is_raw = false;
}

#include "grpc-api/clients/cli/streams/terminal.h"

#include <stdbool.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "grpc-api/clients/common/signals.h"

static struct termios original;
static bool is_changed;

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

static void terminal_change(void (*change)(struct termios *settings))
{
    if (is_changed || tcgetattr(STDIN_FILENO, &original) < 0)
        return;
    is_changed = true;
    signal_cleanup_set(apply, &original);
    struct termios changed = original;
    change(&changed);
    apply(&changed);
}

void terminal_make_raw(void)
{
    terminal_change(cfmakeraw);
}

static void echo_stop(struct termios *settings)
{
    settings->c_lflag &= ~(tcflag_t)(ECHO | ECHONL);
}

void terminal_hide_input(void)
{
    terminal_change(echo_stop);
}

void terminal_restore(void)
{
    if (!is_changed)
        return;
    apply(&original);
    signal_cleanup_set(NULL, NULL);
    is_changed = false;
}

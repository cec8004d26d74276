/* Output goes through named pipes that the child holds open for reading too. So it never gets
 * SIGPIPE while the agent restarts, and a new agent finds the pipes even if every descriptor was
 * lost. */
#include "guest-agent/process/standard-io.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <termios.h>

#include "guest-agent/core/loop.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

enum {
    TERMINAL_FLAGS = O_RDWR | O_NOCTTY | O_CLOEXEC,
    READER_FLAGS = O_RDONLY | O_NONBLOCK | O_CLOEXEC,
    DEFAULT_ROWS = 24,
    DEFAULT_COLUMNS = 80,
};

FileName process_file_name(uint64_t id, const char *suffix)
{
    FileName name;
    snprintf(name.text, sizeof name.text, "%" PRIu64 ".%s", id, suffix);
    return name;
}

static FileName pipe_name(uint64_t id, int index)
{
    return process_file_name(id, index == STDOUT_FILENO ? "stdout" : "stderr");
}

static bool output_open(uint64_t id, int index, ProcessRecord *record, int child[3])
{
    const FileName name = pipe_name(id, index);
    if (mkfifo(name.text, 0600) < 0)
        return false;
    record->fds[index] = open(name.text, READER_FLAGS);
    child[index] = open(name.text, O_RDWR | O_CLOEXEC);
    return record->fds[index] >= 0 && child[index] >= 0;
}

/* Without input this is a pipe all the same, so that its owner can be changed with the others. */
static bool input_open(bool wanted, ProcessRecord *record, int child[3])
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    child[STDIN_FILENO] = ends[0];
    if (!wanted)
        return close(ends[1]) == 0;
    record->fds[STDIN_FILENO] = ends[1];
    return fcntl(ends[1], F_SETFL, O_NONBLOCK) == 0;
}

static bool terminal_open(const Agent__TerminalSize *size, ProcessRecord *record, int child[3])
{
    int terminal = open("/dev/ptmx", TERMINAL_FLAGS | O_NONBLOCK);
    record->fds[STDOUT_FILENO] = terminal;
    struct termios settings;
    if (terminal < 0 || unlockpt(terminal) < 0 || tcgetattr(terminal, &settings) < 0)
        return false;
    settings.c_iflag |= IUTF8;
    tcsetattr(terminal, TCSANOW, &settings);
    terminal_resize(terminal, size);
    for (int i = 0; i < 3; i++) {
        child[i] = ioctl(terminal, TIOCGPTPEER, TERMINAL_FLAGS);
        if (child[i] < 0)
            return false;
    }
    return true;
}

bool stdio_open(uint64_t id, const Agent__Start *start, const User *user, ProcessRecord *record,
                int child[3], Failure *failure)
{
    bool opened = start->terminal ? terminal_open(start->terminal, record, child)
                                  : input_open(start->stdin, record, child) &&
                                        output_open(id, STDOUT_FILENO, record, child) &&
                                        output_open(id, STDERR_FILENO, record, child);
    /* The user must be able to open /dev/stdout and its like. */
    for (int i = 0; opened && user->uid != 0 && i < 3; i++)
        opened = fchown(child[i], user->uid, (gid_t)-1) == 0;
    return opened || failure_from_errno(failure, "cannot make the process's input and output");
}

void stdio_reopen(ProcessRecord *record)
{
    for (int index = STDOUT_FILENO; index <= STDERR_FILENO; index++)
        if (record->fds[index] < 0)
            record->fds[index] = open(pipe_name(record->id, index).text, READER_FLAGS);
}

void stdio_close(uint64_t id, ProcessRecord *record, int index)
{
    /* A record never names a closed descriptor, whose number might be used again. */
    int fd = descriptor_take(&record->fds[index]);
    job_close_watched(&fd);
    if (index != STDIN_FILENO)
        unlink(pipe_name(id, index).text);
}

void terminal_resize(int terminal, const Agent__TerminalSize *size)
{
    const struct winsize window = {
        .ws_row = size->rows ? MIN(size->rows, UINT16_MAX) : DEFAULT_ROWS,
        .ws_col = size->columns ? MIN(size->columns, UINT16_MAX) : DEFAULT_COLUMNS,
    };
    ioctl(terminal, TIOCSWINSZ, &window);
}

void terminal_send_eof(int terminal, bool even_raw)
{
    struct termios settings;
    if (tcgetattr(terminal, &settings) < 0 || !(even_raw || settings.c_lflag & ICANON))
        return;
    scoped_fd peer = ioctl(terminal, TIOCGPTPEER, TERMINAL_FLAGS);
    if (peer >= 0 && poll(&(struct pollfd){.fd = peer, .events = POLLIN}, 1, 0) == 0)
        descriptor_write(terminal, &settings.c_cc[VEOF], 1);
}

/* tine-agent: the program inside each VM. docs/internals/guest-agent.md describes it.
 *
 * One executable has several roles. As /init it boots the guest (boot/). With `keep` it is the
 * keeper, whose child is the agent that serves the host's requests, and with `standby` it waits to
 * replace a keeper (keeper/). With `accepts` it tells a running agent whether it can take over. */
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "guest-agent/boot/boot.h"
#include "guest-agent/core/clock.h"
#include "guest-agent/core/home.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/server.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/files/ownership.h"
#include "guest-agent/files/requests.h"
#include "guest-agent/keeper/keeper.h"
#include "guest-agent/machine/init.h"
#include "guest-agent/machine/power.h"
#include "guest-agent/machine/prepare.h"
#include "guest-agent/machine/random.h"
#include "guest-agent/ports/connect.h"
#include "guest-agent/process/environment.h"
#include "guest-agent/process/requests.h"
#include "guest-agent/process/table.h"

#define PORTS "/sys/class/virtio-ports"
#define PORT_NAME "tine.agent"

enum {
    PORT_FLAGS = O_RDWR | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
    POLL_MS = 10,
    WARN_AFTER_POLLS = 1000,
    /* Buffers are allocated and freed all the time, and a page fault is slow under emulation. So
     * malloc keeps this much. */
    HEAP_SLACK_BYTES = 2 * 1024 * 1024,
};

/* The port to the host */

static int virtio_port_open(void)
{
    scoped_directory *ports = opendir(PORTS);
    for (struct dirent *port; ports && (port = readdir(ports));) {
        char path[PATH_MAX];
        char name[sizeof PORT_NAME + 1];
        snprintf(path, sizeof path, PORTS "/%s/name", port->d_name);
        if (text_file_read(path, name, sizeof name) && strcmp(name, PORT_NAME) == 0) {
            snprintf(path, sizeof path, "/dev/%s", port->d_name);
            return open(path, PORT_FLAGS);
        }
    }
    errno = ENODEV;
    return -1;
}

static int serial_port_open(const char *path)
{
    scoped_fd fd = open(path, PORT_FLAGS);
    struct termios settings;
    if (fd < 0 || tcgetattr(fd, &settings) < 0)
        return -1;
    cfmakeraw(&settings);
    cfsetspeed(&settings, B115200);
    settings.c_cflag |= CLOCAL | CREAD;
    return tcsetattr(fd, TCSANOW, &settings) < 0 ? -1 : descriptor_take(&fd);
}

/* Waits for the device that leads to the host, and opens it without blocking. That is the
 * virtio-serial port `tine.agent`, or the serial port that the kernel's `tine.port=` names. */
static int host_port_open(void)
{
    scoped_memory char *serial = kernel_option("tine.port", NULL);
    for (int64_t polls = 0;; polls++) {
        int fd = serial ? serial_port_open(serial) : virtio_port_open();
        if (fd >= 0)
            return fd;
        if (polls == WARN_AFTER_POLLS)
            warn("still waiting for the port %s", serial ? serial : PORT_NAME);
        clock_sleep_ms(POLL_MS);
    }
}

/* The server */

static void command_step(Stream *stream)
{
    random_scan_later();
    exec_step(stream);
}

static const Handler handlers[] = {
    {AGENT__REQUEST__KIND_PING, .step = ping_step},
    {AGENT__REQUEST__KIND_PREPARE, .step = prepare_step},
    {AGENT__REQUEST__KIND_AWAIT_BOOT, .work = await_boot_work},
    {AGENT__REQUEST__KIND_POWER_OFF, .work = power_off_work},
    {AGENT__REQUEST__KIND_REPLACE, .work = replace_work},
    {AGENT__REQUEST__KIND_CONFIGURE, .work = configure_work},
    {AGENT__REQUEST__KIND_SETTLE, .work = settle_work},
    {AGENT__REQUEST__KIND_EXEC, .step = command_step},
    {AGENT__REQUEST__KIND_ATTACH, .step = attach_step},
    {AGENT__REQUEST__KIND_LIST_PROCESSES, .step = list_processes_step},
    {AGENT__REQUEST__KIND_WAIT, .step = wait_step},
    {AGENT__REQUEST__KIND_KILL, .step = kill_step},
    {AGENT__REQUEST__KIND_CONNECT, .step = connect_step},
    {0},
};

/* Serves the host's requests, as the keeper's child. */
static _Noreturn void serve(void)
{
    static const Handler *const tables[] = {handlers, file_handlers, NULL};
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK_BYTES);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK_BYTES);
    loop_init();
    keeper_watch();
    config_load();
    owner_set_default(config_get()->user);
    table_load();
    server_start(host_port_open(), tables);
    loop_run();
}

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

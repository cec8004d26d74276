#include "guest-agent/life/device.h"

#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <termios.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/options.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

#define PORTS "/sys/class/virtio-ports"
#define PORT_NAME "tine.agent"

enum {
    FLAGS = O_RDWR | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
    POLL_MS = 10,
    COMPLAIN_AFTER_POLLS = 1000,
};

static int virtio_port_open(void)
{
    scoped_directory *ports = opendir(PORTS);
    for (struct dirent *port; ports && (port = readdir(ports));) {
        char path[PATH_MAX];
        char name[sizeof PORT_NAME + 1];
        snprintf(path, sizeof path, PORTS "/%s/name", port->d_name);
        if (text_file_read(path, name, sizeof name) && strcmp(name, PORT_NAME) == 0) {
            snprintf(path, sizeof path, "/dev/%s", port->d_name);
            return open(path, FLAGS);
        }
    }
    errno = ENODEV;
    return -1;
}

static int serial_port_open(const char *path)
{
    scoped_fd fd = open(path, FLAGS);
    struct termios settings;
    if (fd < 0 || tcgetattr(fd, &settings) < 0)
        return -1;
    cfmakeraw(&settings);
    cfsetspeed(&settings, B115200);
    settings.c_cflag |= CLOCAL | CREAD;
    return tcsetattr(fd, TCSANOW, &settings) < 0 ? -1 : descriptor_take(&fd);
}

int device_open(void)
{
    scoped_memory char *serial = kernel_option("tine.port", NULL);
    for (int64_t polls = 0;; polls++) {
        int fd = serial ? serial_port_open(serial) : virtio_port_open();
        if (fd >= 0)
            return fd;
        if (polls == COMPLAIN_AFTER_POLLS)
            warn("still waiting for the port %s", serial ? serial : PORT_NAME);
        clock_sleep_ms(POLL_MS);
    }
}

#include "guest-agent/scan/activity.h"

#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/files/walk.h"
#include "guest-agent/scan/findings.h"

enum {
    MAX_COMMAND_BYTES = 4000,
    /* A process may start another before its signal arrives. */
    STOP_ROUNDS = 2,
};

/* Kernel threads and zombies have no program. Our parent is the agent. */
static bool is_guests_own(pid_t pid)
{
    char path[64], text[64];
    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    if (pid <= 0 || pid == getpid() || pid == getppid() || readlink(path, text, sizeof text) < 0)
        return false;
    snprintf(path, sizeof path, "/proc/%d/comm", pid);
    return text_file_read(path, text, sizeof text) && strcmp(text, "tine-keeper") != 0;
}

static void each_process(void (*visit)(pid_t pid))
{
    scoped_directory *processes = opendir("/proc");
    for (const char *name; processes && (name = directory_next(processes));) {
        pid_t pid = (pid_t)strtol(name, NULL, 10);
        if (is_guests_own(pid))
            visit(pid);
    }
}

static void stop_process(pid_t pid)
{
    kill(pid, SIGSTOP);
}

void activity_stop(void)
{
    for (int round = 0; round < STOP_ROUNDS; round++)
        each_process(stop_process);
}

static void report_process(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d", pid);
    struct stat status;
    if (stat(path, &status) < 0)
        return;
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    scoped_file *file = fopen(path, "re");
    if (!file)
        return;
    char words[MAX_COMMAND_BYTES];
    size_t size = fread(words, 1, sizeof words, file);
    while (size > 0 && !words[size - 1])
        size--;
    for (size_t i = 0; i < size; i++)
        if (!words[i])
            words[i] = ' ';

    Scan__Process process = SCAN__PROCESS__INIT;
    process.pid = pid;
    process.uid = status.st_uid;
    process.command = (ProtobufCBinaryData){size, (uint8_t *)words};
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = SCAN__FINDING__KIND_PROCESS;
    finding.process = &process;
    finding_write(&finding);
}

void survey_processes(void)
{
    each_process(report_process);
}

/* The kernel prints an address as 32-bit words in the CPU's order. */
static void report_port(bool udp, const char *address_text, const char *port_text)
{
    uint32_t words[4];
    size_t count = strlen(address_text) / 8;
    for (size_t i = 0; i < count; i++) {
        char digits[9] = "";
        memcpy(digits, address_text + 8 * i, 8);
        words[i] = (uint32_t)strtoul(digits, NULL, 16);
    }
    Scan__Port port = SCAN__PORT__INIT;
    port.udp = udp;
    port.address = (ProtobufCBinaryData){count * sizeof *words, (uint8_t *)words};
    port.port = (uint32_t)strtoul(port_text, NULL, 16);
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = SCAN__FINDING__KIND_PORT;
    finding.port = &port;
    finding_write(&finding);
}

/* A UDP socket with no peer counts as closed. */
static void report_ports(const char *path, bool udp)
{
    scoped_file *table = fopen(path, "re");
    for (char line[512]; table && fgets(line, sizeof line, table);) {
        char address[33], port[5], state[3];
        if (sscanf(line, "%*s %32[0-9A-F]:%4s %*s %2s", address, port, state) == 3 &&
            strtol(state, NULL, 16) == (udp ? TCP_CLOSE : TCP_LISTEN))
            report_port(udp, address, port);
    }
}

void survey_ports(void)
{
    report_ports("/proc/net/tcp", false);
    report_ports("/proc/net/tcp6", false);
    report_ports("/proc/net/udp", true);
    report_ports("/proc/net/udp6", true);
}

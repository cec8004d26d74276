/* The libvirt domain that a machine profile stands for. No I/O. */
#pragma once

#include <stdbool.h>

#include "snapshot/records.pb-c.h"

/* The files in a machine's folder. */
#define DOMAIN_AGENT_SOCKET "agent.sock"
#define DOMAIN_CONSOLE_SOCKET "console.sock"
#define DOMAIN_MAPPER_SOCKET "mapper.sock"
#define DOMAIN_MONITOR_SOCKET "monitor.sock"
#define DOMAIN_NETWORK_SOCKET "network.sock"
#define DOMAIN_KERNEL "kernel"
#define DOMAIN_INITRAMFS "initramfs"
/* Of one that records or replays. The two pipes stand in for the agent's socket. */
#define DOMAIN_AGENT_PIPES "agent"
#define DOMAIN_PIPE_TO_AGENT DOMAIN_AGENT_PIPES ".in"
#define DOMAIN_PIPE_FROM_AGENT DOMAIN_AGENT_PIPES ".out"
#define DOMAIN_DEBUGGER_SOCKET "debugger.sock"
#define DOMAIN_REPLAY_LOG "replay.log"

enum {
    /* -icount's shift: recorded or replayed, an instruction takes 2 to this power in ns of the
     * guest's time. */
    DOMAIN_ICOUNT_SHIFT = 3
};

/* The guest has the same devices in each. */
typedef enum {
    DOMAIN_ORDINARY,
    DOMAIN_RECORD,
    DOMAIN_REPLAY,
    DOMAIN_DEBUG, /* a replay that listens for a debugger */
} DomainMode;

/* Paths must be free of commas, which QEMU would take for separators. */
typedef struct {
    const char *name;
    const Record__Profile *profile; /* checked with profile_check() */
    const char *emulator;
    const char *directory;
    const char *disk_socket;
    const char *export_name;
    bool boot;        /* from the kernel in the folder; otherwise it waits for device state */
    uint32_t tsc_khz; /* the host's */
    DomainMode mode;
} DomainSpec;

/* Free with g_free(). */
char *domain_xml(const DomainSpec *spec);

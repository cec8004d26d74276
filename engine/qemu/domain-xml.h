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

/* Paths must be free of commas, which QEMU would take for separators. */
typedef struct {
    const char *name;
    const Record__Profile *profile; /* checked with profile_check() */
    const char *emulator;
    const char *directory;
    const char *disk_socket;
    const char *export_name;
    bool boot; /* from the kernel in the folder; otherwise it waits for device state */
} DomainSpec;

/* Free with g_free(). */
char *domain_xml(const DomainSpec *spec);

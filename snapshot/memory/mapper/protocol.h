/* What the engine and the mapper agree on. A QEMU process can outlive the engine that started it,
 * so a later engine must go on speaking every version that was released. The first of those is 2.
 *
 * The mapper serves one connection at a time, and begins each by sending MAPPER_VERSION as a
 * uint32_t, with MapperProcFiles unless it cannot open those files. A request is a MapperRequest
 * with MapperDescriptors, followed by `kept_count` page numbers, each a uint64_t. The reply is an
 * errno as an int32_t, 0 for success. A request takes effect whole or not at all, whatever becomes
 * of the engine. */
#pragma once

#include <stdint.h>

#define MAPPER_LIBRARY "tine-mapper.so"

/* In QEMU's environment: where the mapper listens. */
#define MAPPER_SOCKET_VARIABLE "TINE_MAPPER_SOCKET"

/* If this is set there too, the pages that the guest reports as free keep their content. */
#define MAPPER_KEEP_VARIABLE "TINE_MAPPER_KEEPS_PAGES"

enum {
    MAPPER_VERSION = 2,
    MAPPER_PAGE_BYTES = 4096,
};

/* Files of the process's /proc folder, for an engine that may not open them. The kernel checks a
 * right to debug when one is opened, and a process always has that right over itself. */
typedef struct {
    int maps;
    int pagemap;
    int mem;
    /* A userfaultfd of the process. Older mappers leave it out, as does one that cannot have it. */
    int faults;
} MapperProcFiles;

/* Maps the image privately in place of the guest's RAM. The kept pages keep their content. */
typedef struct {
    uint64_t address;
    uint64_t size_bytes;
    uint64_t kept_count;
} MapperRequest;

typedef struct {
    int image;
    /* Kept open until the request is over, if it is sent. A socket that closed with a dying engine
     * could make QEMU write to RAM that is about to be replaced. */
    int held;
} MapperDescriptors;

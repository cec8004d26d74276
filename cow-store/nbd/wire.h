/* The part of the NBD protocol that the disk server speaks: the fixed newstyle handshake with
 * NBD_OPT_GO, and simple replies. Integers are big-endian. Private to this folder. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define WIRE_GREETING_MAGIC UINT64_C(0x4e42444d41474943)
#define WIRE_OPTION_MAGIC UINT64_C(0x49484156454f5054)
#define WIRE_OPTION_REPLY_MAGIC UINT64_C(0x3e889045565a9)
#define WIRE_REQUEST_MAGIC UINT32_C(0x25609513)
#define WIRE_REPLY_MAGIC UINT32_C(0x67446698)

#define WIRE_ANSWER_ACK UINT32_C(1)
#define WIRE_ANSWER_INFO UINT32_C(3)
#define WIRE_ANSWER_UNSUPPORTED UINT32_C(0x80000001)
#define WIRE_ANSWER_INVALID UINT32_C(0x80000003)
#define WIRE_ANSWER_UNKNOWN UINT32_C(0x80000006)

enum {
    WIRE_FIXED_NEWSTYLE = 1 << 0,

    WIRE_OPTION_EXPORT_NAME = 1,
    WIRE_OPTION_ABORT = 2,
    WIRE_OPTION_INFO = 6,
    WIRE_OPTION_GO = 7,

    WIRE_INFO_EXPORT = 0,
    WIRE_INFO_BLOCK_SIZE = 3,

    WIRE_HAS_FLAGS = 1 << 0,
    WIRE_CAN_FLUSH = 1 << 2,
    WIRE_CAN_FUA = 1 << 3,
    WIRE_CAN_TRIM = 1 << 5,
    WIRE_CAN_ZERO = 1 << 6,

    WIRE_READ = 0,
    WIRE_WRITE = 1,
    WIRE_DISCONNECT = 2,
    WIRE_FLUSH = 3,
    WIRE_TRIM = 4,
    WIRE_ZERO = 6,

    WIRE_FUA = 1 << 0,

    WIRE_EIO = 5,
    WIRE_EINVAL = 22,
    WIRE_ENOSPC = 28,

    /* What a client may read or write at once if it heeds no block sizes. */
    WIRE_MAX_PAYLOAD_BYTES = 32 << 20,
};

typedef struct __attribute__((packed)) {
    uint64_t magic;
    uint64_t option_magic;
    uint16_t flags;
} WireGreeting;

typedef struct __attribute__((packed)) {
    uint64_t magic;
    uint32_t option;
    uint32_t length;
} WireOption;

typedef struct __attribute__((packed)) {
    uint64_t magic;
    uint32_t option;
    uint32_t answer;
    uint32_t length;
} WireOptionReply;

typedef struct __attribute__((packed)) {
    uint16_t type;
    uint64_t size_bytes;
    uint16_t flags;
} WireExportInfo;

typedef struct __attribute__((packed)) {
    uint16_t type;
    uint32_t least;
    uint32_t preferred;
    uint32_t most;
} WireBlockSizeInfo;

typedef struct __attribute__((packed)) {
    uint32_t magic;
    uint16_t flags;
    uint16_t command;
    uint64_t cookie;
    uint64_t offset;
    uint32_t length;
} WireRequest;

typedef struct __attribute__((packed)) {
    uint32_t magic;
    uint32_t status;
    uint64_t cookie;
} WireReply;

#include "cow-store/nbd/handshake.h"

#include <endian.h>
#include <string.h>

#include "cow-store/nbd/pipes.h"
#include "cow-store/nbd/wire.h"

enum {
    MAX_OPTION_BYTES = 8192
};

typedef struct {
    int socket;
    uint32_t code;
    uint32_t length;
    char data[MAX_OPTION_BYTES];
} Option;

static bool greet(int socket)
{
    WireGreeting greeting = {htobe64(WIRE_GREETING_MAGIC), htobe64(WIRE_OPTION_MAGIC),
                             htobe16(WIRE_FIXED_NEWSTYLE)};
    uint32_t flags;
    return wire_send(socket, &greeting, sizeof greeting, NULL, 0) &&
           wire_receive(socket, &flags, sizeof flags) && be32toh(flags) == WIRE_FIXED_NEWSTYLE;
}

static bool option_receive(Option *option)
{
    WireOption header;
    if (!wire_receive(option->socket, &header, sizeof header))
        return false;
    option->code = be32toh(header.option);
    option->length = be32toh(header.length);
    return be64toh(header.magic) == WIRE_OPTION_MAGIC && option->length <= MAX_OPTION_BYTES &&
           wire_receive(option->socket, option->data, option->length);
}

/* A client that is gone is noticed when it is next read from. */
static void option_answer(const Option *option, uint32_t answer, const void *data, size_t size)
{
    WireOptionReply reply = {htobe64(WIRE_OPTION_REPLY_MAGIC), htobe32(option->code),
                             htobe32(answer), htobe32(size)};
    wire_send(option->socket, &reply, sizeof reply, data, size);
}

/* The name has its length before it. After it, the client lists what it would like to know. */
static char *option_export_name(const Option *option)
{
    uint32_t length;
    if (option->length < sizeof length)
        return NULL;
    memcpy(&length, option->data, sizeof length);
    length = be32toh(length);
    if (length > option->length - sizeof length)
        return NULL;
    return g_strndup(option->data + sizeof length, length);
}

static DiskConnection *option_open_export(const Option *option, DiskServer *server)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *name = option_export_name(option);
    DiskConnection *connection = name ? disk_connection_open(server, name, &error) : NULL;
    if (error)
        g_printerr("%s: %s\n", g_get_prgname(), error->message);
    if (!connection) {
        option_answer(option, name ? WIRE_ANSWER_UNKNOWN : WIRE_ANSWER_INVALID, NULL, 0);
        return NULL;
    }
    WireExportInfo export = {
        htobe16(WIRE_INFO_EXPORT),
        htobe64(disk_connection_size(connection)),
        htobe16(WIRE_HAS_FLAGS | WIRE_CAN_FLUSH | WIRE_CAN_FUA | WIRE_CAN_TRIM | WIRE_CAN_ZERO),
    };
    WireBlockSizeInfo sizes = {htobe16(WIRE_INFO_BLOCK_SIZE), htobe32(1), htobe32(PAGE_BYTES),
                               htobe32(PIPE_BYTES)};
    option_answer(option, WIRE_ANSWER_INFO, &export, sizeof export);
    option_answer(option, WIRE_ANSWER_INFO, &sizes, sizeof sizes);
    option_answer(option, WIRE_ANSWER_ACK, NULL, 0);
    return connection;
}

DiskConnection *handshake_run(DiskServer *server, int socket)
{
    if (!greet(socket))
        return NULL;
    for (Option option = {.socket = socket}; option_receive(&option);) {
        g_autoptr(DiskConnection) connection = NULL;
        switch (option.code) {
        case WIRE_OPTION_INFO:
        case WIRE_OPTION_GO:
            connection = option_open_export(&option, server);
            if (connection && option.code == WIRE_OPTION_GO)
                return g_steal_pointer(&connection);
            break;
        case WIRE_OPTION_ABORT:
            option_answer(&option, WIRE_ANSWER_ACK, NULL, 0);
            return NULL;
        case WIRE_OPTION_EXPORT_NAME: /* the old way, which can only be refused by hanging up */
            return NULL;
        default:
            option_answer(&option, WIRE_ANSWER_UNSUPPORTED, NULL, 0);
        }
    }
    return NULL;
}

/* After a header, a log is a run of events: a byte for the kind, and big-endian fields. */
#include "engine/operations/replay/log.h"

#include <string.h>

enum {
    /* Of QEMU 7.2 and 11.1. They differ in the events for sound and keys, which are refused. */
    FIRST_LOG_VERSION = 0xe0200c,
    LAST_LOG_VERSION = 0xe0200e,
    HEADER_BYTES = 12,
    RANDOM_BYTES = 8,
    MAX_INPUT_BYTES = 4096,
    MAX_FRAME_BYTES = 68 * 1024,
};

enum {
    EVENT_INSTRUCTIONS = 0,
    EVENT_INTERRUPT = 1,
    EVENT_EXCEPTION = 2,
    EVENT_BOTTOM_HALF = 3,
    EVENT_ONE_SHOT = 4,
    EVENT_INPUT = 7,
    EVENT_DISK = 8,
    EVENT_FRAME = 9,
    EVENT_QUIT = 12,
    EVENT_OUTPUT = 22,
    EVENT_RANDOM = 27,
    EVENT_HOST_CLOCK = 28,
    EVENT_RUNNING_CLOCK = 29,
    EVENT_FIRST_CHECKPOINT = 30,
    EVENT_LAST_CHECKPOINT = 38,
    EVENT_END = 39,
};

typedef struct {
    const uint8_t *next;
    size_t left;
    uint64_t instructions;
} Cursor;

static bool skip(Cursor *cursor, size_t size)
{
    if (size > cursor->left)
        return false;
    cursor->next += size;
    cursor->left -= size;
    return true;
}

static bool take_number(Cursor *cursor, uint32_t least, uint32_t most, uint32_t *number)
{
    const uint8_t *bytes = cursor->next;
    if (!skip(cursor, sizeof *number))
        return false;
    memcpy(number, bytes, sizeof *number);
    *number = GUINT32_FROM_BE(*number);
    return *number >= least && *number <= most;
}

static bool skip_array(Cursor *cursor, uint32_t least, uint32_t most)
{
    uint32_t size;
    return take_number(cursor, least, most, &size) && skip(cursor, size);
}

/* A machine has one logged port and one NIC, each with the index 0. */
static bool skip_index(Cursor *cursor)
{
    return cursor->left > 0 && *cursor->next == 0 && skip(cursor, 1);
}

static bool skip_fields(Cursor *cursor, uint8_t kind)
{
    uint32_t number;
    switch (kind) {
    case EVENT_INSTRUCTIONS:
        if (!take_number(cursor, 1, INT32_MAX, &number))
            return false;
        cursor->instructions += number;
        return true;
    case EVENT_INTERRUPT:
    case EVENT_EXCEPTION:
    case EVENT_FIRST_CHECKPOINT ... EVENT_LAST_CHECKPOINT:
        return true;
    case EVENT_BOTTOM_HALF:
    case EVENT_ONE_SHOT:
    case EVENT_DISK:
    case EVENT_HOST_CLOCK:
    case EVENT_RUNNING_CLOCK:
        return skip(cursor, sizeof(uint64_t));
    case EVENT_INPUT:
        return skip_index(cursor) && skip_array(cursor, 1, MAX_INPUT_BYTES);
    case EVENT_FRAME: /* with no flags */
        return skip_index(cursor) && take_number(cursor, 0, 0, &number) &&
               skip_array(cursor, 0, MAX_FRAME_BYTES);
    case EVENT_OUTPUT: /* what the write returned, and what it wrote */
        return take_number(cursor, 0, INT32_MAX, &number) &&
               take_number(cursor, number, number, &number);
    case EVENT_RANDOM: /* that succeeded */
        return take_number(cursor, 0, 0, &number) && skip_array(cursor, RANDOM_BYTES, RANDOM_BYTES);
    default:
        return false;
    }
}

/* Sets `*end` to the offset of the first event of kind `last`. */
static bool scan(const uint8_t *log, size_t size, uint8_t last, size_t *end, uint64_t *instructions,
                 GError **error)
{
    Cursor cursor = {log, size, 0};
    uint32_t version = 0;
    if (!take_number(&cursor, FIRST_LOG_VERSION, LAST_LOG_VERSION, &version) ||
        !skip(&cursor, HEADER_BYTES - sizeof version))
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "QEMU's log has format %#x, and Tine knows only those of QEMU 7.2 to 11.1",
                    version);
    for (;;) {
        *end = size - cursor.left;
        if (!skip(&cursor, 1))
            return fail(error, TINE_ERROR_DAMAGED, "QEMU's log is cut short");
        if (log[*end] == last)
            break;
        if (!skip_fields(&cursor, log[*end]))
            return fail(error, TINE_ERROR_DAMAGED,
                        "QEMU's log has an event that cannot be replayed, of kind %u at byte %zu",
                        log[*end], *end);
    }
    *instructions = cursor.instructions;
    return true;
}

bool log_seal(uint8_t *log, size_t *size, uint64_t *instructions, GError **error)
{
    size_t end = 0;
    if (!scan(log, *size, EVENT_QUIT, &end, instructions, error))
        return false;
    log[end] = EVENT_END;
    *size = end + 1;
    return true;
}

bool log_check(const uint8_t *log, size_t size, uint64_t *instructions, GError **error)
{
    size_t end = 0;
    return scan(log, size, EVENT_END, &end, instructions, error) &&
           (end + 1 == size || fail(error, TINE_ERROR_DAMAGED, "QEMU's log goes on past its end"));
}

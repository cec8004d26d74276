/* Device state is a run of sections: a byte, an id, a name, an instance and a version, then
 * big-endian fields, optional subsections, and a footer. Those of the clocks come first. */
#include "engine/operations/replay/clocks.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "engine/qemu/domain-xml.h"

/* Each name has its length before it, and after it an instance, if any, and a version. */
#define TIMER "\x05timer\0\0\0\0\0\0\0\x02"
#define REPLAY "\x06replay\0\0\0\0\0\0\0\x02"
#define COUNT "\x05\x0ctimer/icount\0\0\0\x01"
#define WARP "\x05\x17timer/icount/warp_timer\0\0\0\x01"
#define FOOTER "\x7e"
#define TEXT(literal) (literal), sizeof(literal) - 1

enum {
    STREAM_HEADER_BYTES = 8,
    BEFORE_NAME_BYTES = 5,
    FOOTER_ID_BYTES = 4,
    REPLAY_BYTES = 60,
};

typedef struct G_GNUC_MAY_ALIAS __attribute__((packed)) {
    uint64_t tsc, unused, clock_ns;
} Timer;

typedef struct G_GNUC_MAY_ALIAS __attribute__((packed)) {
    uint64_t bias_ns, instructions;
} Count;

/* A sleep of the guest that the count has yet to make up for. */
typedef struct G_GNUC_MAY_ALIAS __attribute__((packed)) {
    int64_t start_ns, end_ns; /* -1 without one */
} Warp;

typedef struct {
    const uint8_t *bytes;
    size_t size;
    size_t offset;
} Reader;

static Reader reader_of(GBytes *devices)
{
    return (Reader){g_bytes_get_data(devices, NULL), g_bytes_get_size(devices),
                    STREAM_HEADER_BYTES};
}

/* If `mark` comes after `gap` bytes, returns the `size` bytes after it, and moves past them. */
static const void *take(Reader *reader, size_t gap, const char *mark, size_t mark_size, size_t size)
{
    size_t fields = reader->offset + gap + mark_size;
    if (fields + size > reader->size ||
        memcmp(reader->bytes + reader->offset + gap, mark, mark_size) != 0)
        return NULL;
    reader->offset = fields + size;
    return reader->bytes + fields;
}

/* The state with a new section for the timer, in place of all that has been read. */
static GBytes *rewrite(const Reader *reader, const void *timer_id, uint64_t now_ns, bool counted)
{
    uint64_t now = GUINT64_TO_BE(now_ns);
    GByteArray *state = g_byte_array_new();
    g_byte_array_append(state, reader->bytes,
                        STREAM_HEADER_BYTES + BEFORE_NAME_BYTES + sizeof TIMER - 1);
    g_byte_array_append(state, (const void *)&(Timer){now, 0, now}, sizeof(Timer));
    if (counted) {
        g_byte_array_append(state, (const void *)TEXT(COUNT));
        g_byte_array_append(state, (const void *)&(Count){now, 0}, sizeof(Count));
        /* Without this, QEMU would begin with a sleep that has lasted since the guest booted. */
        g_byte_array_append(state, (const void *)TEXT(WARP));
        g_byte_array_append(state, (const void *)&(Warp){-1, -1}, sizeof(Warp));
    }
    g_byte_array_append(state, (const void *)TEXT(FOOTER));
    g_byte_array_append(state, timer_id, FOOTER_ID_BYTES);
    g_byte_array_append(state, reader->bytes + reader->offset, reader->size - reader->offset);
    return g_byte_array_free_to_bytes(state);
}

static GBytes *fail_unknown(GError **error)
{
    fail(error, TINE_ERROR_UNSUPPORTED,
         "the device state does not have its clocks as QEMU 7.2 does");
    return NULL;
}

GBytes *clocks_to_counted(GBytes *devices, GError **error)
{
    Reader reader = reader_of(devices);
    const Timer *timer = take(&reader, BEFORE_NAME_BYTES, TEXT(TIMER), sizeof *timer);
    const void *id = take(&reader, 0, TEXT(FOOTER), FOOTER_ID_BYTES);
    if (!timer || !id)
        return fail_unknown(error);
    uint64_t now_ns = MAX(GUINT64_FROM_BE(timer->tsc), GUINT64_FROM_BE(timer->clock_ns));
    return rewrite(&reader, id, now_ns, true);
}

GBytes *clocks_to_ordinary(GBytes *devices, GError **error)
{
    Reader reader = reader_of(devices);
    const Timer *timer = take(&reader, BEFORE_NAME_BYTES, TEXT(TIMER), sizeof *timer);
    const Count *count = take(&reader, 0, TEXT(COUNT), sizeof *count);
    take(&reader, 0, TEXT(WARP), sizeof(Warp));
    const void *id = take(&reader, 0, TEXT(FOOTER), FOOTER_ID_BYTES);
    if (!timer || !count || !id || !take(&reader, BEFORE_NAME_BYTES, TEXT(REPLAY), REPLAY_BYTES) ||
        !take(&reader, 0, TEXT(FOOTER), FOOTER_ID_BYTES))
        return fail_unknown(error);
    uint64_t now_ns = GUINT64_FROM_BE(count->bias_ns) +
                      (GUINT64_FROM_BE(count->instructions) << DOMAIN_ICOUNT_SHIFT);
    return rewrite(&reader, id, now_ns, false);
}

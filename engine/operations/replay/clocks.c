/* Device state is a run of sections: a byte, an id, a name, an instance and a version, then
 * big-endian fields, optional subsections, and a footer. Nothing gives a section's size, and their
 * order varies with QEMU's version, so those of the clocks are searched for by name. */
#include "engine/operations/replay/clocks.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "engine/qemu/domain-xml.h"

/* Each name has its length before it, and after it an instance, if any, and a version. */
#define TIMER "\x05timer\0\0\0\0\0\0\0\x02"
#define REPLAY "\x06replay\0\0\0\0\0\0\0" /* without the last byte of its version */
#define COUNT "\x05\x0ctimer/icount\0\0\0\x01"
#define WARP "\x05\x17timer/icount/warp_timer\0\0\0\x01"
#define FOOTER "\x7e"
#define TEXT(literal) (literal), sizeof(literal) - 1

enum {
    BEFORE_NAME_BYTES = 5,
    FOOTER_ID_BYTES = 4,
};

/* Of the fields of the section "replay", by its version. QEMU 7.2 has 2, and 10.0 has 3. */
static const size_t replay_bytes[] = {[2] = 60, [3] = 61};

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
    return (Reader){g_bytes_get_data(devices, NULL), g_bytes_get_size(devices), 0};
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

/* Moves to the start of the next section that has this name, or else to the end. Returns that
 * offset. */
static size_t seek(Reader *reader, const char *name, size_t name_size)
{
    size_t from = reader->offset + BEFORE_NAME_BYTES;
    const uint8_t *found = from < reader->size
                               ? memmem(reader->bytes + from, reader->size - from, name, name_size)
                               : NULL;
    reader->offset = found ? (size_t)(found - reader->bytes) - BEFORE_NAME_BYTES : reader->size;
    return reader->offset;
}

static bool take_replay(Reader *reader)
{
    const uint8_t *version = take(reader, BEFORE_NAME_BYTES, TEXT(REPLAY), 1);
    size_t size = version && *version < G_N_ELEMENTS(replay_bytes) ? replay_bytes[*version] : 0;
    return size > 0 && take(reader, size, TEXT(FOOTER), FOOTER_ID_BYTES);
}

/* The state up to the fields of the timer, which is at `start`, and then new ones. */
static GByteArray *rewrite_timer(const Reader *reader, size_t start, uint64_t now_ns, bool counted)
{
    uint64_t now = GUINT64_TO_BE(now_ns);
    GByteArray *state = g_byte_array_new();
    g_byte_array_append(state, reader->bytes, start + BEFORE_NAME_BYTES + sizeof TIMER - 1);
    g_byte_array_append(state, (const void *)&(Timer){now, 0, now}, sizeof(Timer));
    if (counted) {
        g_byte_array_append(state, (const void *)TEXT(COUNT));
        g_byte_array_append(state, (const void *)&(Count){now, 0}, sizeof(Count));
        /* Without this, QEMU would begin with a sleep that has lasted since the guest booted. */
        g_byte_array_append(state, (const void *)TEXT(WARP));
        g_byte_array_append(state, (const void *)&(Warp){-1, -1}, sizeof(Warp));
    }
    return state;
}

static GBytes *fail_unknown(GError **error)
{
    fail(error, TINE_ERROR_UNSUPPORTED,
         "the device state does not have its clocks in a form that this version of Tine knows");
    return NULL;
}

GBytes *clocks_to_counted(GBytes *devices, GError **error)
{
    Reader reader = reader_of(devices);
    size_t start = seek(&reader, TEXT(TIMER));
    const Timer *timer = take(&reader, BEFORE_NAME_BYTES, TEXT(TIMER), sizeof *timer);
    size_t footer = reader.offset;
    if (!timer || !take(&reader, 0, TEXT(FOOTER), FOOTER_ID_BYTES))
        return fail_unknown(error);

    uint64_t now_ns = MAX(GUINT64_FROM_BE(timer->tsc), GUINT64_FROM_BE(timer->clock_ns));
    GByteArray *state = rewrite_timer(&reader, start, now_ns, true);
    g_byte_array_append(state, reader.bytes + footer, reader.size - footer);
    return g_byte_array_free_to_bytes(state);
}

GBytes *clocks_to_ordinary(GBytes *devices, GError **error)
{
    Reader reader = reader_of(devices);
    size_t start = seek(&reader, TEXT(TIMER));
    const Timer *timer = take(&reader, BEFORE_NAME_BYTES, TEXT(TIMER), sizeof *timer);
    const Count *count = take(&reader, 0, TEXT(COUNT), sizeof *count);
    take(&reader, 0, TEXT(WARP), sizeof(Warp));
    size_t footer = reader.offset;
    if (!timer || !count || !take(&reader, 0, TEXT(FOOTER), FOOTER_ID_BYTES))
        return fail_unknown(error);
    size_t replay = seek(&reader, TEXT(REPLAY));
    if (!take_replay(&reader))
        return fail_unknown(error);

    uint64_t now_ns = GUINT64_FROM_BE(count->bias_ns) +
                      (GUINT64_FROM_BE(count->instructions) << DOMAIN_ICOUNT_SHIFT);
    GByteArray *state = rewrite_timer(&reader, start, now_ns, false);
    g_byte_array_append(state, reader.bytes + footer, replay - footer);
    g_byte_array_append(state, reader.bytes + reader.offset, reader.size - reader.offset);
    return g_byte_array_free_to_bytes(state);
}

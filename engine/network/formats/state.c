#include "engine/network/formats/state.h"

#include "engine/network/formats/bytes.h"
#include "engine/network/rules/rule.h"

enum {
    FIRST_VERSION = 1,
    VERSION = 2,
    RECORD_NAME = 'N',
    RECORD_CONNECTION = 'C',
    RECORD_HEAD_BYTES = 6,
    PORTS_BYTES = 4,
};

static const uint8_t header[] = {'T', 'N', 'E', 'T', VERSION};

GByteArray *state_begin(void)
{
    return g_byte_array_append(g_byte_array_new(), header, sizeof header);
}

static void record_add(GByteArray *state, uint8_t kind, uint32_t address, const void *rest,
                       uint8_t size)
{
    uint8_t head[RECORD_HEAD_BYTES] = {kind, size};
    put_be32(head + 2, address);
    g_byte_array_append(state, head, sizeof head);
    g_byte_array_append(state, rest, size);
}

void state_add_name(GByteArray *state, const Name *name)
{
    record_add(state, RECORD_NAME, name->address, name->text, strlen(name->text));
}

void state_add_connection(GByteArray *state, const Tuple *tuple)
{
    uint8_t ports[PORTS_BYTES];
    put_be16(ports, tuple->port);
    put_be16(ports + 2, tuple->guest_port);
    record_add(state, RECORD_CONNECTION, tuple->address, ports, sizeof ports);
}

static bool record_parse(const uint8_t *record, Names *names, GArray *tuples)
{
    size_t size = record[1];
    uint32_t address = get_be32(record + 2);
    const uint8_t *rest = record + RECORD_HEAD_BYTES;
    if (record[0] == RECORD_CONNECTION && size == PORTS_BYTES) {
        Tuple tuple = {address, get_be16(rest), get_be16(rest + 2)};
        g_array_append_val(tuples, tuple);
        return true;
    }
    g_autofree char *text = g_strndup((const char *)rest, size);
    if (record[0] != RECORD_NAME || strlen(text) != size || !host_name_is_valid(text) ||
        !names_range_contains(address))
        return false;
    names_put(names, text, address);
    return true;
}

bool state_parse(GBytes *state, Names *names, GArray *tuples, GError **error)
{
    size_t size;
    const uint8_t *bytes = g_bytes_get_data(state, &size);
    if (size < sizeof header || size > STATE_LIMIT_BYTES ||
        memcmp(bytes, header, sizeof header - 1) != 0)
        return fail(error, TINE_ERROR_DAMAGED, "the network's saved state is damaged");
    if (bytes[sizeof header - 1] < FIRST_VERSION || bytes[sizeof header - 1] > VERSION)
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "the network's saved state has version %u, which needs a newer Tine",
                    bytes[sizeof header - 1]);

    size_t at = sizeof header;
    while (at + RECORD_HEAD_BYTES <= size && at + RECORD_HEAD_BYTES + bytes[at + 1] <= size) {
        if (!record_parse(bytes + at, names, tuples))
            return fail(error, TINE_ERROR_DAMAGED,
                        "the network's saved state is damaged at byte %zu", at);
        at += RECORD_HEAD_BYTES + bytes[at + 1];
    }
    return true;
}

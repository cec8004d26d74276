#include "engine/network/gateway/cuts.h"

#include <netinet/tcp.h>

#include "engine/network/formats/state.h"
#include "engine/network/gateway/watch.h"

enum {
    CUT_LIMIT = 4096,
    FIRST_DELAY_MS = 100,
    LAST_DELAY_MS = 60 * 1000, /* a guest that is silent for so long is given up on */
};

struct Cuts {
    const FrameSink *to_guest;
    GHashTable *tuples;
    Watch *watch;
    int delay_ms;
};

static void probe_send(void *tuple, void *value, void *data)
{
    const Cuts *cuts = data;
    const Packet probe = {.tuple = *(Tuple *)tuple, .tcp.flags = TH_SYN};
    packet_write_tcp(cuts->to_guest, TO_GUEST, &probe);
}

static void on_time(GIOCondition ready, void *data)
{
    Cuts *cuts = data;
    g_hash_table_foreach(cuts->tuples, probe_send, cuts);
    cuts->delay_ms *= 2;
    if (cuts->delay_ms <= LAST_DELAY_MS)
        watch_set_timer(cuts->watch, cuts->delay_ms);
    else
        g_hash_table_remove_all(cuts->tuples);
}

Cuts *cuts_new(GMainContext *context, const FrameSink *to_guest)
{
    Cuts *cuts = g_new0(Cuts, 1);
    cuts->to_guest = to_guest;
    cuts->tuples = g_hash_table_new_full(tuple_hash, tuple_equal, g_free, NULL);
    cuts->watch = watch_new(context, on_time, cuts);
    return cuts;
}

void cuts_free(Cuts *cuts)
{
    watch_free(cuts->watch);
    g_hash_table_unref(cuts->tuples);
    g_free(cuts);
}

void cuts_add(Cuts *cuts, const Tuple *tuple)
{
    if (g_hash_table_size(cuts->tuples) == CUT_LIMIT)
        g_hash_table_remove_all(cuts->tuples); /* each has had at least one probe */
    Tuple *copy = g_memdup2(tuple, sizeof *tuple);
    g_hash_table_add(cuts->tuples, copy);
    probe_send(copy, NULL, cuts);
    cuts->delay_ms = FIRST_DELAY_MS;
    watch_set_timer(cuts->watch, cuts->delay_ms);
}

void cuts_remove(Cuts *cuts, const Tuple *tuple)
{
    if (g_hash_table_remove(cuts->tuples, tuple) && g_hash_table_size(cuts->tuples) == 0)
        watch_set_timer(cuts->watch, -1);
}

static void tuple_save(void *tuple, void *value, void *state)
{
    state_add_connection(state, tuple);
}

void cuts_save(Cuts *cuts, GByteArray *state)
{
    g_hash_table_foreach(cuts->tuples, tuple_save, state);
}

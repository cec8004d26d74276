#include "engine/audit/throttle.h"

#include "engine/audit/items.h"

enum {
    RECENT_MAX = 512,
    US_PER_BYTE = G_USEC_PER_SEC / ALLOWANCE_BYTES_PER_S,
};

static const char *const subjects[TOPIC_COUNT] = {
    [TOPIC_ALLOWED_LOOKUPS] = "allowed look-ups",
    [TOPIC_DENIED_LOOKUPS] = "denied look-ups",
    [TOPIC_ALLOWED_CONNECTIONS] = "allowed connections",
    [TOPIC_DENIED_CONNECTIONS] = "denied connections",
    [TOPIC_SECRETS] = "uses of secrets",
    [TOPIC_REBOOTS] = "reboots",
    [TOPIC_CAPTURE] = "bytes of the capture",
};

typedef struct {
    Topic topic;
    Audit__Event *event; /* with its repeats so far */
} Recent;

struct Throttle {
    ThrottleKeepFunc keep;
    void *data;

    uint64_t spent_bytes[TOPIC_COUNT];
    int64_t refilled_us;
    uint64_t omitted[TOPIC_COUNT];
    int64_t due_us;

    GPtrArray *recent;      /* oldest first */
    GHashTable *by_content; /* the same, by event_content() */
};

static void recent_free(void *data)
{
    Recent *recent = data;
    event_free(recent->event);
    g_free(recent);
}

Throttle *throttle_new(ThrottleKeepFunc keep, void *data)
{
    Throttle *throttle = g_new(Throttle, 1);
    *throttle = (Throttle){
        .keep = keep,
        .data = data,
        .due_us = INT64_MAX,
        .recent = g_ptr_array_new_with_free_func(recent_free),
        .by_content =
            g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL),
    };
    return throttle;
}

void throttle_free(Throttle *throttle)
{
    g_hash_table_unref(throttle->by_content);
    g_ptr_array_unref(throttle->recent);
    g_free(throttle);
}

static void throttle_advance(Throttle *throttle, int64_t now_us)
{
    int64_t earned = (now_us - throttle->refilled_us) / US_PER_BYTE;
    throttle->refilled_us += earned * US_PER_BYTE;
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
        throttle->spent_bytes[topic] -= MIN(throttle->spent_bytes[topic], (uint64_t)earned);
    throttle->due_us = MIN(throttle->due_us, now_us + THROTTLE_FLUSH_US);
}

static bool throttle_admit(Throttle *throttle, Topic topic, const Audit__Event *event)
{
    size_t size = item_encode(NULL, &event->base);
    if (throttle->spent_bytes[topic] + size > ALLOWANCE_BYTES) {
        throttle->omitted[topic] += MAX(event->repeats, 1);
        return false;
    }
    throttle->spent_bytes[topic] += size;
    throttle->keep(event, throttle->data);
    return true;
}

static void throttle_flush_repeats(Throttle *throttle)
{
    for (size_t i = 0; i < throttle->recent->len; i++) {
        const Recent *recent = throttle->recent->pdata[i];
        if (recent->event->repeats > 0)
            throttle_admit(throttle, recent->topic, recent->event);
    }
    g_hash_table_remove_all(throttle->by_content);
    g_ptr_array_set_size(throttle->recent, 0);
}

static GBytes *event_content(const Audit__Event *event)
{
    Audit__Event timeless = *event;
    timeless.unix_us = 0;
    GByteArray *packed = g_byte_array_new();
    events_add(packed, &timeless);
    return g_byte_array_free_to_bytes(packed);
}

void throttle_offer(Throttle *throttle, Topic topic, const Audit__Event *event, int64_t now_us)
{
    throttle_advance(throttle, now_us);
    g_autoptr(GBytes) content = event_content(event);
    Recent *recent = g_hash_table_lookup(throttle->by_content, content);
    if (recent) {
        recent->event->repeats++;
        recent->event->unix_us = event->unix_us;
        return;
    }
    if (throttle->recent->len == RECENT_MAX)
        throttle_flush_repeats(throttle);
    if (!throttle_admit(throttle, topic, event))
        return;
    recent = g_memdup2(&(Recent){topic, event_copy(event)}, sizeof *recent);
    g_ptr_array_add(throttle->recent, recent);
    g_hash_table_insert(throttle->by_content, g_steal_pointer(&content), recent);
}

void throttle_omit(Throttle *throttle, Topic topic, uint64_t count, int64_t now_us)
{
    throttle_advance(throttle, now_us);
    throttle->omitted[topic] += count;
}

void throttle_flush(Throttle *throttle)
{
    throttle_flush_repeats(throttle);
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++) {
        if (throttle->omitted[topic] == 0)
            continue;
        const Audit__Gap gap = gap_make(AUDIT__GAP_CAUSE__GAP_CAUSE_OVER_LIMIT,
                                        throttle->omitted[topic], subjects[topic]);
        const Audit__Event event = event_wrap(&gap.base);
        throttle->keep(&event, throttle->data);
        throttle->omitted[topic] = 0;
    }
    throttle->due_us = INT64_MAX;
}

int64_t throttle_due_us(const Throttle *throttle)
{
    return throttle->due_us;
}

void throttle_top_up(Throttle *throttle)
{
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
        throttle->spent_bytes[topic] =
            MIN(throttle->spent_bytes[topic], ALLOWANCE_BYTES - ALLOWANCE_TOP_UP_BYTES);
}

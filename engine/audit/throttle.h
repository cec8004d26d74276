/* Decides which of the events that a guest causes enter its record. No I/O, lock or clock.
 *
 * An event is kept at once, and its repeats are counted until the next flush. Each topic has an
 * allowance of bytes, a token bucket, so a flood hides neither another topic nor what
 * comes after it. What does not fit is counted, and becomes a Gap. */
#pragma once

#include "engine/audit/event.h"

enum {
    ALLOWANCE_BYTES = 1024 * 1024,
    ALLOWANCE_BYTES_PER_S = 16,
    ALLOWANCE_TOP_UP_BYTES = 8 * 1024,
    THROTTLE_FLUSH_US = 60 * G_USEC_PER_SEC,
};

typedef enum {
    TOPIC_ALLOWED_LOOKUPS,
    TOPIC_DENIED_LOOKUPS,
    TOPIC_ALLOWED_CONNECTIONS,
    TOPIC_DENIED_CONNECTIONS,
    TOPIC_SECRETS,
    TOPIC_REBOOTS,
    TOPIC_CAPTURE, /* only ever omitted, and in bytes */
    TOPIC_COUNT,
} Topic;

typedef struct Throttle Throttle;
typedef void (*ThrottleKeepFunc)(const Audit__Event *event, void *data);

Throttle *throttle_new(ThrottleKeepFunc keep, void *data);
void throttle_free(Throttle *throttle);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Throttle, throttle_free)

void throttle_offer(Throttle *throttle, Topic topic, const Audit__Event *event, int64_t now_us);
void throttle_omit(Throttle *throttle, Topic topic, uint64_t count, int64_t now_us);

/* Hands over the repeats and gaps that have been counted. */
void throttle_flush(Throttle *throttle);

/* When the next flush is due, or INT64_MAX. */
int64_t throttle_due_us(const Throttle *throttle);

/* Raises each allowance to at least ALLOWANCE_TOP_UP_BYTES. */
void throttle_top_up(Throttle *throttle);

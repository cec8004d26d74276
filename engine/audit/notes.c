/* From a note to the queue of its trail, and to those who watch. Nothing here touches the disk. */
#include "engine/audit/audit-private.h"

enum {
    NAME_BYTES_MAX = 300,
    DETAIL_BYTES_MAX = 4096,
    /* For as long as the disk is behind. */
    QUEUED_ITEM_BYTES_MAX = 8 * 1024 * 1024,
    QUEUED_PACKET_BYTES_MAX = 4 * 1024 * 1024,
};

void trail_queue_running(Trail *trail)
{
    Audit__Process *processes[RUNNING_MAX];
    Audit__Running running = AUDIT__RUNNING__INIT;
    running.processes = processes;
    running.n_processes = trail->running->len;
    for (size_t i = 0; i < running.n_processes; i++)
        processes[i] = &g_array_index(trail->running, Audit__Process, i);
    if (trail->items.size >= QUEUED_ITEM_BYTES_MAX)
        return;
    logbook_encode(&trail->items, &running.base);
    trail->bytes_since_running = 0;
}

static void trail_queue_unwritten(Trail *trail)
{
    if (trail->unwritten_events == 0 || trail->items.size >= QUEUED_ITEM_BYTES_MAX)
        return;
    const Audit__Gap gap =
        gap_make(AUDIT__GAP_CAUSE__GAP_CAUSE_UNWRITTEN, trail->unwritten_events, "events");
    const Audit__Event event = event_wrap(&gap.base);
    trail->bytes_since_running += logbook_encode(&trail->items, &event.base);
    trail->unwritten_events = 0;
}

void trail_queue_event(const Audit__Event *event, void *data)
{
    Trail *trail = data;
    if (trail->items.size >= QUEUED_ITEM_BYTES_MAX) {
        trail->unwritten_events += MAX(event->repeats, 1);
        return;
    }
    trail_queue_unwritten(trail);
    trail->bytes_since_running += logbook_encode(&trail->items, &event->base);
    if (trail->running->len > 0 && trail->bytes_since_running > RUNNING_REACH_BYTES / 2)
        trail_queue_running(trail);
}

void trail_settle(Trail *trail)
{
    trail_queue_unwritten(trail);
    throttle_settle(trail->throttle);
}

static void trail_announce(Trail *trail, Audit__Event event, bool from_guest)
{
    event.vm_id = trail->vm_id;
    event.vm_name = trail->vm_name;
    denials_observe(trail->denials, &event);
    if (!trail->discarded)
        watches_offer(trail->audit, &event, from_guest);
    trail_wake_writer(trail);
}

int64_t trail_note(Trail *trail, const ProtobufCMessage *content)
{
    LOCK_SCOPE(&trail->audit->mutex);
    trail_settle(trail);
    const Audit__Event event = event_wrap(content);
    if (event.kind_case == AUDIT__EVENT__KIND_COMMAND)
        throttle_top_up(trail->throttle);
    trail_queue_event(&event, trail);
    trail_announce(trail, event, false);
    return event.unix_us;
}

static void trail_note_from_guest(Trail *trail, Topic topic, const ProtobufCMessage *content)
{
    LOCK_SCOPE(&trail->audit->mutex);
    const Audit__Event event = event_wrap(content);
    throttle_offer(trail->throttle, topic, &event, g_get_monotonic_time());
    trail_announce(trail, event, true);
}

void trail_note_lifecycle(Trail *trail, const char *action, const char *detail)
{
    g_autofree char *clean_detail = text_clip(detail, DETAIL_BYTES_MAX);
    Audit__Lifecycle lifecycle = AUDIT__LIFECYCLE__INIT;
    lifecycle.action = (char *)action;
    lifecycle.detail = clean_detail;
    /* A guest can also stop or fail, but only once until a client starts it again. */
    if (g_str_equal(action, "rebooted"))
        trail_note_from_guest(trail, TOPIC_REBOOTS, &lifecycle.base);
    else
        trail_note(trail, &lifecycle.base);
}

static Audit__Ruling ruling(bool allowed)
{
    return allowed ? AUDIT__RULING__RULING_ALLOWED : AUDIT__RULING__RULING_DENIED;
}

void trail_note_lookup(Trail *trail, const char *name, bool allowed, const char *rule)
{
    g_autofree char *clean_name = text_clip(name, NAME_BYTES_MAX);
    g_autofree char *clean_rule = text_clip(rule, NAME_BYTES_MAX);
    Audit__Lookup lookup = AUDIT__LOOKUP__INIT;
    lookup.verdict = ruling(allowed);
    lookup.name = clean_name;
    lookup.rule = clean_rule;
    trail_note_from_guest(trail, allowed ? TOPIC_ALLOWED_LOOKUPS : TOPIC_DENIED_LOOKUPS,
                          &lookup.base);
}

void trail_note_connection(Trail *trail, const ConnectionNote *note)
{
    g_autofree char *protocol = text_clip(note->protocol, NAME_BYTES_MAX);
    g_autofree char *name = text_clip(note->name, NAME_BYTES_MAX);
    g_autofree char *address = text_clip(note->address, NAME_BYTES_MAX);
    g_autofree char *rule = text_clip(note->rule, NAME_BYTES_MAX);
    Audit__Connection connection = AUDIT__CONNECTION__INIT;
    connection.verdict = ruling(note->allowed);
    connection.protocol = protocol;
    connection.name = name;
    connection.address = address;
    connection.port = note->port;
    connection.rule = rule;
    Topic topic = note->allowed ? TOPIC_ALLOWED_CONNECTIONS : TOPIC_DENIED_CONNECTIONS;
    trail_note_from_guest(trail, topic, &connection.base);
}

void trail_note_secret(Trail *trail, const char *name, const char *host, uint16_t port)
{
    g_autofree char *clean_name = text_clip(name, NAME_BYTES_MAX);
    g_autofree char *clean_host = text_clip(host, NAME_BYTES_MAX);
    Audit__SecretUse use = AUDIT__SECRET_USE__INIT;
    use.name = clean_name;
    use.host = clean_host;
    use.port = port;
    trail_note_from_guest(trail, TOPIC_SECRETS, &use.base);
}

void trail_note_secret_refusal(Trail *trail, const char *name, const char *host, uint16_t port,
                               const char *binding)
{
    g_autofree char *clean_name = text_clip(name, NAME_BYTES_MAX);
    g_autofree char *clean_host = text_clip(host, NAME_BYTES_MAX);
    g_autofree char *clean_binding = text_clip(binding, DETAIL_BYTES_MAX);
    Audit__SecretRefusal refusal = AUDIT__SECRET_REFUSAL__INIT;
    refusal.name = clean_name;
    refusal.host = clean_host;
    refusal.port = port;
    refusal.binding = clean_binding;
    trail_note_from_guest(trail, TOPIC_DENIED_CONNECTIONS, &refusal.base);
}

void trail_capture_frame(Trail *trail, const void *frame, size_t size)
{
    Audit__Packet packet = AUDIT__PACKET__INIT;
    packet.unix_us = g_get_real_time();
    packet.frame = (ProtobufCBinaryData){size, (uint8_t *)frame};
    LOCK_SCOPE(&trail->audit->mutex);
    if (trail->packets.size + size > QUEUED_PACKET_BYTES_MAX)
        throttle_omit(trail->throttle, TOPIC_CAPTURE, size, g_get_monotonic_time());
    else
        logbook_encode(&trail->packets, &packet.base);
    trail_wake_writer(trail);
}

#include "engine/audit/event.h"

Audit__Event event_wrap(const ProtobufCMessage *content)
{
    Audit__Event event = AUDIT__EVENT__INIT;
    event.unix_us = g_get_real_time();
    event.kind_case = oneof_set(&event.base, content);
    return event;
}

uint32_t oneof_set(ProtobufCMessage *message, const ProtobufCMessage *content)
{
    const ProtobufCFieldDescriptor *field = message->descriptor->fields;
    while (field->descriptor != content->descriptor)
        field++;
    G_STRUCT_MEMBER(const ProtobufCMessage *, message, field->offset) = content;
    return field->id;
}

Audit__Gap gap_make(Audit__GapCause cause, uint64_t count, const char *subject)
{
    Audit__Gap gap = AUDIT__GAP__INIT;
    gap.cause = cause;
    gap.count = count;
    gap.subject = (char *)subject;
    return gap;
}

/* In protobuf, to concatenate is to merge. */
void events_add(GByteArray *events, const Audit__Event *event)
{
    Audit__Events one = AUDIT__EVENTS__INIT;
    one.n_events = 1;
    one.events = (Audit__Event **)&event;
    size_t start = events->len;
    g_byte_array_set_size(events, start + audit__events__get_packed_size(&one));
    audit__events__pack(&one, events->data + start);
}

Audit__Event *event_copy(const Audit__Event *event)
{
    g_autofree uint8_t *packed = g_malloc(audit__event__get_packed_size(event));
    return audit__event__unpack(NULL, audit__event__pack(event, packed), packed);
}

void event_free(void *event)
{
    audit__event__free_unpacked(event, NULL);
}

char *text_clip(const char *text, size_t limit)
{
    return text ? g_utf8_make_valid(text, (gssize)strnlen(text, limit)) : g_strdup("");
}

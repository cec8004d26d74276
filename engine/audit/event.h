/* Making and packing Events. No I/O. */
#pragma once

#include <glib.h>

#include "engine/audit/items.pb-c.h"

/* An event of the present moment, which borrows `content`: a Lookup, a Gap or the like. */
Audit__Event event_wrap(const ProtobufCMessage *content);

/* Points the field of `message` that has the type of `content` at it, and returns its number. */
uint32_t oneof_set(ProtobufCMessage *message, const ProtobufCMessage *content);

Audit__Gap gap_make(Audit__GapCause cause, uint64_t count, const char *subject);

/* Adds to a packed Events. */
void events_add(GByteArray *events, const Audit__Event *event);

Audit__Event *event_copy(const Audit__Event *event);
void event_free(void *event);

/* Valid UTF-8 from at most `limit` bytes of `text`, which may be NULL. Free with g_free(). */
char *text_clip(const char *text, size_t limit);

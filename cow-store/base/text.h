/* Text as bytes, and bytes as text. */
#pragma once

#include <glib.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* For a `bytes` field, which then borrows `text`. NULL counts as empty. */
static inline ProtobufCBinaryData bytes_of_text(const char *text)
{
    return (ProtobufCBinaryData){text ? strlen(text) : 0, (uint8_t *)text};
}

/* NULL for an empty string, which is how a message leaves one out. */
static inline const char *text_or_null(const char *text)
{
    return text && *text ? text : NULL;
}

/* In lower case. Free with g_free(). */
char *hex_of_bytes(const uint8_t *bytes, size_t size);

/* False for controls, line separators and invisible formatting. */
bool character_is_safe(gunichar character);

/* For showing bytes from a user, a guest or a file in a message or on a terminal: one line of valid
 * UTF-8, with every unsafe byte as \n, \t or \xNN. Free with g_free(). */
char *text_escape(const void *data, size_t size);

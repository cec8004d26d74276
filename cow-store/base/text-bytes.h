/* Text as bytes, and bytes as text. */
#pragma once

#include <glib.h>
#include <protobuf-c/protobuf-c.h>

/* For a `bytes` field, which then borrows `text`. NULL counts as empty. */
static inline ProtobufCBinaryData bytes_of_text(const char *text)
{
    return (ProtobufCBinaryData){text ? strlen(text) : 0, (uint8_t *)text};
}

/* In lower case. Free with g_free(). */
static inline char *hex_of_bytes(const uint8_t *bytes, size_t size)
{
    GString *text = g_string_sized_new(2 * size);
    for (size_t i = 0; i < size; i++)
        g_string_append_printf(text, "%02x", bytes[i]);
    return g_string_free(text, FALSE);
}

#include "cow-store/base/text.h"

bool character_is_safe(gunichar character)
{
    if (!g_unichar_validate(character))
        return false;
    GUnicodeType type = g_unichar_type(character);
    return type != G_UNICODE_CONTROL && type != G_UNICODE_FORMAT &&
           type != G_UNICODE_LINE_SEPARATOR && type != G_UNICODE_PARAGRAPH_SEPARATOR;
}

char *text_escape(const void *data, size_t size)
{
    const char *bytes = data;
    GString *text = g_string_sized_new(size);
    for (size_t i = 0; i < size;) {
        gunichar character = g_utf8_get_char_validated(bytes + i, (gssize)(size - i));
        if (character_is_safe(character)) {
            g_string_append_unichar(text, character);
            i += (size_t)g_unichar_to_utf8(character, NULL);
        } else if (character == '\n' || character == '\t') {
            g_string_append(text, bytes[i++] == '\n' ? "\\n" : "\\t");
        } else {
            g_string_append_printf(text, "\\x%02x", (unsigned char)bytes[i++]);
        }
    }
    return g_string_free(text, false);
}

char *hex_of_bytes(const uint8_t *bytes, size_t size)
{
    GString *text = g_string_sized_new(2 * size);
    for (size_t i = 0; i < size; i++)
        g_string_append_printf(text, "%02x", bytes[i]);
    return g_string_free(text, FALSE);
}

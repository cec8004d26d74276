/* A value may be split between two reads, so the end of each is held back. To hold only what looks
 * like the start of a value would tell a guest, which can often choose what a server sends, whether
 * it has guessed that start. So the tail is chosen without a look at the values, until the server
 * pauses and the guest must have all that it safely can. */
#include "engine/secrets/http/mask.h"

#include <string.h>

enum {
    TEXT_BYTES_MIN = 4,
    TAIL_STEP_BYTES = 256,
    PADDING = '*',
};

typedef struct {
    char *text;
    size_t size;
    char *replacement;
} Pattern;

struct Mask {
    GArray *patterns; /* the longest first */
    bool begins[UINT8_MAX + 1];
};

static void pattern_clear(void *data)
{
    Pattern *pattern = data;
    g_free(pattern->text);
    g_free(pattern->replacement);
}

Mask *mask_new(void)
{
    Mask *mask = g_new0(Mask, 1);
    mask->patterns = g_array_new(false, false, sizeof(Pattern));
    g_array_set_clear_func(mask->patterns, pattern_clear);
    return mask;
}

void mask_free(Mask *mask)
{
    g_array_unref(mask->patterns);
    g_free(mask);
}

static const Pattern *mask_pattern(const Mask *mask, unsigned index)
{
    return index < mask->patterns->len ? &g_array_index(mask->patterns, Pattern, index) : NULL;
}

void mask_add(Mask *mask, const char *text, const char *replacement)
{
    size_t size = strlen(text);
    if (size < TEXT_BYTES_MIN)
        return;
    unsigned place = 0;
    for (const Pattern *other; (other = mask_pattern(mask, place)) && other->size >= size; place++)
        if (g_str_equal(other->text, text))
            return;
    Pattern pattern = {g_strdup(text), size, g_strdup(replacement)};
    g_array_insert_val(mask->patterns, place, pattern);
    mask->begins[(uint8_t)*text] = true;
}

/* The digits that depend on `value` alone, where it begins `offset` bytes into a group of three. */
static char *base64_core(const char *value, size_t offset)
{
    g_autofree char *shifted = g_strdup_printf("%*s%s", (int)offset, "", value);
    size_t size = strlen(shifted);
    g_autofree char *digits = g_base64_encode((const guchar *)shifted, size);
    size_t first = (offset * 8 + 5) / 6;
    return g_strndup(digits + first, size * 8 / 6 - first);
}

void mask_add_spellings(Mask *mask, const char *value, const char *placeholder)
{
    if (strlen(value) < TEXT_BYTES_MIN)
        return;
    mask_add(mask, value, placeholder);

    g_autofree char *escaped = g_uri_escape_string(value, NULL, false);
    mask_add(mask, escaped, placeholder);

    g_autoptr(GString) quoted = g_string_new(value);
    g_string_replace(quoted, "\\", "\\\\", 0);
    g_string_replace(quoted, "\"", "\\\"", 0);
    mask_add(mask, quoted->str, placeholder);
    g_string_replace(quoted, "/", "\\/", 0);
    mask_add(mask, quoted->str, placeholder);

    for (size_t offset = 0; offset < 3; offset++) {
        g_autofree char *core = base64_core(value, offset);
        mask_add(mask, core, placeholder);
    }
}

/* No value has a control character, so one that is unfinished begins after the last of those. */
static size_t tail_size(const Mask *mask, const uint8_t *bytes, size_t size)
{
    const Pattern *longest = mask_pattern(mask, 0);
    size_t limit = longest ? (longest->size / TAIL_STEP_BYTES + 1) * TAIL_STEP_BYTES : 0;
    size_t tail = 0;
    while (tail < MIN(limit, size) && !g_ascii_iscntrl(bytes[size - tail - 1]))
        tail++;
    return tail;
}

/* The longest pattern that `bytes` begin with or, given a sequel, may turn out to. */
static const Pattern *mask_match(const Mask *mask, const uint8_t *bytes, size_t size, Sequel sequel)
{
    const Pattern *pattern;
    for (unsigned i = 0; (pattern = mask_pattern(mask, i)); i++)
        if ((pattern->size <= size || sequel != SEQUEL_NONE) &&
            memcmp(bytes, pattern->text, MIN(pattern->size, size)) == 0)
            break;
    return pattern;
}

static void pattern_replace(const Pattern *pattern, ByteQueue *output, bool same_size)
{
    size_t natural = strlen(pattern->replacement);
    size_t size = same_size ? pattern->size : natural;
    uint8_t *place = memset(byte_queue_extend(output, size), PADDING, size);
    memcpy(place, pattern->replacement, MIN(natural, size));
}

void mask_apply(const Mask *mask, ByteQueue *input, ByteQueue *output, Sequel sequel,
                bool same_size)
{
    if (input->size == 0)
        return;
    const uint8_t *bytes = byte_queue_front(input);
    size_t end = input->size - (sequel == SEQUEL_SOON ? tail_size(mask, bytes, input->size) : 0);
    size_t copied = 0;
    size_t next = 0;
    while (next < end) {
        size_t left = input->size - next;
        const Pattern *pattern =
            mask->begins[bytes[next]] ? mask_match(mask, bytes + next, left, sequel) : NULL;
        if (!pattern) {
            next++;
            continue;
        }
        if (pattern->size > left)
            break;
        byte_queue_append(output, bytes + copied, next - copied);
        pattern_replace(pattern, output, same_size);
        copied = next += pattern->size;
    }
    byte_queue_append(output, bytes + copied, next - copied);
    byte_queue_drop(input, next);
}

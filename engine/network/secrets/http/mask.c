/* A value may be split between two reads, so the end of each is held back. Holding back only
 * what looks like the start of a value would be an oracle: a guest can often choose what a server
 * sends, and could guess the value a byte at a time from the timing. So the tail that is held back
 * is always the last word, whatever its content.
 *
 * When the server pauses or breaks off, the guest must have that word too, unless it is the start
 * of a value. After one such match, every mask that has that value keeps the last word back every
 * time, so a guest can have only one guess at it confirmed. A word that was passed on is
 * remembered, so that the rest of a value can still be taken out. */
#include "engine/network/secrets/http/mask.h"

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
    const char *digest; /* of the value that it spells, or NULL if it may hold any of them */
} Pattern;

/* The kinds of byte that a word can have, as bits. They are few, since a guest can find out which
 * of them the values have. */
typedef enum {
    BYTE_CONTROL = 0, /* which no value has */
    BYTE_TOKEN = 1 << 0,
    BYTE_DOT = 1 << 1,
    BYTE_SPACE = 1 << 2,
    BYTE_OTHER = 1 << 3,
} ByteKind;

struct Mask {
    GArray *patterns; /* the longest first */
    bool begins[UINT8_MAX + 1];
    unsigned word_kinds;
    GPtrArray *digests; /* of its values */
    GHashTable *cut_values;
};

static ByteKind byte_kind(char byte)
{
    if (g_ascii_iscntrl(byte))
        return BYTE_CONTROL;
    if (g_ascii_isalnum(byte) || strchr("-_~+/=%\\", byte))
        return BYTE_TOKEN;
    return byte == '.' ? BYTE_DOT : byte == ' ' ? BYTE_SPACE : BYTE_OTHER;
}

static void pattern_clear(void *data)
{
    Pattern *pattern = data;
    g_free(pattern->text);
    g_free(pattern->replacement);
}

GHashTable *cut_values_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

Mask *mask_new(GHashTable *cut_values)
{
    Mask *mask = g_new0(Mask, 1);
    mask->cut_values = cut_values ? g_hash_table_ref(cut_values) : cut_values_new();
    mask->digests = g_ptr_array_new_with_free_func(g_free);
    mask->patterns = g_array_new(false, false, sizeof(Pattern));
    g_array_set_clear_func(mask->patterns, pattern_clear);
    return mask;
}

void mask_free(Mask *mask)
{
    g_array_unref(mask->patterns);
    g_ptr_array_unref(mask->digests);
    g_hash_table_unref(mask->cut_values);
    g_free(mask);
}

static const Pattern *mask_pattern(const Mask *mask, unsigned index)
{
    return index < mask->patterns->len ? &g_array_index(mask->patterns, Pattern, index) : NULL;
}

static void pattern_add(Mask *mask, const char *text, const char *replacement, const char *digest)
{
    size_t size = strlen(text);
    if (size < TEXT_BYTES_MIN)
        return;
    unsigned place = 0;
    for (const Pattern *other; (other = mask_pattern(mask, place)) && other->size >= size; place++)
        if (g_str_equal(other->text, text))
            return;
    Pattern pattern = {g_strdup(text), size, g_strdup(replacement), digest};
    g_array_insert_val(mask->patterns, place, pattern);
    mask->begins[(uint8_t)*text] = true;
    for (size_t i = 0; i < size; i++)
        mask->word_kinds |= byte_kind(text[i]);
}

void mask_add(Mask *mask, const char *text, const char *replacement)
{
    pattern_add(mask, text, replacement, NULL);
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

void mask_add_encodings(Mask *mask, const char *value, const char *placeholder)
{
    char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, value, -1);
    g_ptr_array_add(mask->digests, digest);
    if (strlen(value) < TEXT_BYTES_MIN)
        return;
    pattern_add(mask, value, placeholder, digest);

    g_autofree char *escaped = g_uri_escape_string(value, NULL, false);
    pattern_add(mask, escaped, placeholder, digest);

    g_autoptr(GString) quoted = g_string_new(value);
    g_string_replace(quoted, "\\", "\\\\", 0);
    g_string_replace(quoted, "\"", "\\\"", 0);
    pattern_add(mask, quoted->str, placeholder, digest);
    g_string_replace(quoted, "/", "\\/", 0);
    pattern_add(mask, quoted->str, placeholder, digest);

    for (size_t offset = 0; offset < 3; offset++) {
        g_autofree char *core = base64_core(value, offset);
        pattern_add(mask, core, placeholder, digest);
    }
}

/* Of the last word, in which any unfinished value must lie. */
static size_t tail_size(const Mask *mask, const uint8_t *bytes, size_t size)
{
    const Pattern *longest = mask_pattern(mask, 0);
    size_t limit = longest ? (longest->size / TAIL_STEP_BYTES + 1) * TAIL_STEP_BYTES : 0;
    size_t tail = 0;
    while (tail < MIN(limit, size) && byte_kind((char)bytes[size - tail - 1]) & mask->word_kinds)
        tail++;
    return tail;
}

/* The longest pattern that `bytes` begin with. */
static const Pattern *mask_match(const Mask *mask, const uint8_t *bytes, size_t size)
{
    const Pattern *pattern;
    for (unsigned i = 0; (pattern = mask_pattern(mask, i)); i++)
        if (pattern->size <= size && memcmp(bytes, pattern->text, pattern->size) == 0)
            break;
    return pattern;
}

static bool pattern_is_cut(const Pattern *pattern, const uint8_t *bytes, size_t size)
{
    for (size_t part = TEXT_BYTES_MIN; part < pattern->size && part <= size; part++)
        if (memcmp(bytes + size - part, pattern->text, part) == 0)
            return true;
    return false;
}

static bool mask_has_cut_value(const Mask *mask)
{
    for (unsigned i = 0; i < mask->digests->len; i++)
        if (g_hash_table_contains(mask->cut_values, mask->digests->pdata[i]))
            return true;
    return false;
}

/* Notes each value whose start `bytes` end in, and returns whether there was one. */
static bool mask_note_cut_values(const Mask *mask, const uint8_t *bytes, size_t size)
{
    bool found = false;
    const Pattern *pattern;
    for (unsigned i = 0; (pattern = mask_pattern(mask, i)); i++) {
        if (!pattern_is_cut(pattern, bytes, size))
            continue;
        found = true;
        for (unsigned j = 0; j < mask->digests->len; j++)
            if (!pattern->digest || pattern->digest == mask->digests->pdata[j])
                g_hash_table_add(mask->cut_values, g_strdup(mask->digests->pdata[j]));
    }
    return found;
}

static void pattern_replace(const Pattern *pattern, ByteQueue *output, bool same_size)
{
    size_t natural = strlen(pattern->replacement);
    size_t size = same_size ? pattern->size : natural;
    uint8_t *place = memset(byte_queue_extend(output, size), PADDING, size);
    memcpy(place, pattern->replacement, MIN(natural, size));
}

/* Passes on `input` up to `end`, or up to the end of a value that begins before that. Returns where
 * the last value ended, or 0. */
static size_t mask_pass(const Mask *mask, Unmasked *input, size_t end, ByteQueue *output,
                        bool same_size)
{
    const uint8_t *bytes = byte_queue_front(&input->bytes);
    size_t matched = 0;
    for (size_t next = 0; next < end;) {
        const Pattern *pattern = mask->begins[bytes[next]]
                                     ? mask_match(mask, bytes + next, input->bytes.size - next)
                                     : NULL;
        if (!pattern) {
            next++;
            continue;
        }
        matched = next + pattern->size;
        if (next >= input->passed) {
            byte_queue_append(output, bytes + input->passed, next - input->passed);
            pattern_replace(pattern, output, same_size);
        } else if (matched > input->passed) {
            size_t rest = matched - input->passed;
            memset(byte_queue_extend(output, rest), PADDING, rest);
        }
        input->passed = MAX(input->passed, matched);
        next = matched;
    }
    if (end > input->passed) {
        byte_queue_append(output, bytes + input->passed, end - input->passed);
        input->passed = end;
    }
    return matched;
}

void mask_apply(const Mask *mask, Unmasked *input, ByteQueue *output, MoreInput more,
                bool same_size)
{
    size_t size = input->bytes.size;
    if (size == 0)
        return;
    const uint8_t *bytes = byte_queue_front(&input->bytes);
    bool is_cut = more == MORE_LATE || more == MORE_LOST;
    input->is_withheld =
        is_cut && (mask_has_cut_value(mask) || mask_note_cut_values(mask, bytes, size));
    if (input->is_withheld)
        more = MORE_SOON;
    else if (more == MORE_LOST)
        more = MORE_NONE;
    size_t settled = size - (more == MORE_NONE ? 0 : tail_size(mask, bytes, size));
    size_t matched = mask_pass(mask, input, more == MORE_SOON ? settled : size, output, same_size);
    settled = MAX(settled, matched);
    byte_queue_drop(&input->bytes, settled);
    input->passed -= settled;
}

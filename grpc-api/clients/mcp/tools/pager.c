#include "grpc-api/clients/mcp/tools/pager.h"

#include <string.h>

#include "cow-store/base/scope.h"

struct Pager {
    pthread_mutex_t lock;
    GQueue texts; /* of GString, oldest first */
    uint32_t oldest_id;
    size_t size_bytes;
    size_t kept_bytes;
};

/* It erases in large steps, since each erase moves all the text after it. */
size_t output_trim(GString *output)
{
    size_t size = output->len;
    while (output->len > OUTPUT_BYTES_MAX)
        g_string_erase(output, OUTPUT_BYTES_MAX / 2, OUTPUT_BYTES_MAX / 4);
    return size - output->len;
}

Pager *pager_new(size_t kept_bytes)
{
    Pager pager = {.lock = PTHREAD_MUTEX_INITIALIZER, .oldest_id = 1, .kept_bytes = kept_bytes};
    return g_memdup2(&pager, sizeof pager);
}

static void pager_drop_oldest(Pager *pager)
{
    g_autoptr(GString) text = g_queue_pop_head(&pager->texts);
    pager->size_bytes -= text->len;
    pager->oldest_id++;
}

void pager_free(Pager *pager)
{
    while (pager->texts.length > 0)
        pager_drop_oldest(pager);
    g_free(pager);
}

/* Takes `text`, and returns its id. */
static uint32_t pager_keep(Pager *pager, GString *text)
{
    pager->size_bytes += text->len;
    while (pager->texts.length > 0 && pager->size_bytes > pager->kept_bytes)
        pager_drop_oldest(pager);
    g_queue_push_tail(&pager->texts, text);
    return pager->oldest_id + pager->texts.length - 1;
}

/* Where the character at `offset` begins. */
static size_t character_start(const GString *text, size_t offset)
{
    offset = MIN(offset, text->len);
    while (offset > 0 && (text->str[offset] & 0xc0) == 0x80)
        offset--;
    return offset;
}

static char *notice_format(const char *what, size_t size, uint32_t id, size_t offset)
{
    return g_strdup_printf("[%zu bytes %s: call read_output with id %u and offset %zu]", size, what,
                           id, offset);
}

GStrv pager_cut(Pager *pager, const char *bytes, size_t size, size_t shown_bytes)
{
    GStrv parts = g_new0(char *, 4);
    parts[0] = g_utf8_make_valid(size ? bytes : "", (gssize)size);
    if (strlen(parts[0]) <= shown_bytes)
        return parts;

    GString *text = g_string_new(parts[0]);
    size_t start = character_start(text, shown_bytes / 2);
    size_t end = character_start(text, text->len - shown_bytes / 2);
    parts[0][start] = '\0';
    parts[2] = g_strdup(text->str + end);
    LOCK_SCOPE(&pager->lock);
    parts[1] = notice_format("are cut here", end - start, pager_keep(pager, text), start);
    return parts;
}

GStrv pager_read(Pager *pager, uint32_t id, size_t offset, GError **error)
{
    LOCK_SCOPE(&pager->lock);
    const GString *text = g_queue_peek_nth(&pager->texts, id - pager->oldest_id);
    if (!text) {
        fail(error, TINE_ERROR_NOT_FOUND, "there is no output %u; only the newest are kept", id);
        return NULL;
    }
    if (offset >= text->len) {
        fail(error, TINE_ERROR_INVALID, "output %u has only %zu bytes", id, text->len);
        return NULL;
    }
    size_t start = character_start(text, offset);
    size_t end = character_start(text, start + PAGE_BYTES);
    GStrv parts = g_new0(char *, 3);
    parts[0] = g_strndup(text->str + start, end - start);
    if (end < text->len)
        parts[1] = notice_format("follow", text->len - end, id, end);
    return parts;
}

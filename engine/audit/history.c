/* A record, put together from the trails of a VM and its ancestors. */
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "engine/audit/audit-private.h"
#include "engine/audit/reader.h"

/* The part of one trail that belongs to the record. */
typedef struct {
    char *vm_id;
    char *vm_name;
    char *path;
    uint64_t end;
    bool is_gone;
} Chapter;

typedef struct {
    AuditReader reader;
    GQueue chapters;        /* still to be read, oldest first */
    LogbookReader *logbook; /* of the first, once it is open */
    int64_t last_unix_us;
    uint64_t unwritten_bytes;
} History;

static void chapter_free(void *data)
{
    Chapter *chapter = data;
    g_free(chapter->vm_id);
    g_free(chapter->vm_name);
    g_free(chapter->path);
    g_free(chapter);
}

static void history_free(AuditReader *reader)
{
    History *history = (History *)reader;
    g_queue_clear_full(&history->chapters, chapter_free);
    g_clear_pointer(&history->logbook, logbook_close);
    g_free(history);
}

static void history_add_event(History *history, Audit__Event event, GByteArray *piece)
{
    const Chapter *chapter = g_queue_peek_head(&history->chapters);
    event.vm_id = chapter->vm_id;
    event.vm_name = chapter->vm_name;
    history->last_unix_us = event.unix_us;
    events_add(piece, &event);
}

/* When it happened is unknown, so it takes the time of the event before it. */
static void history_add_gap(History *history, Audit__GapCause cause, uint64_t size_bytes,
                            GByteArray *piece)
{
    const Audit__Gap gap = gap_make(cause, size_bytes, "bytes");
    Audit__Event event = event_wrap(&gap.base);
    event.unix_us = history->last_unix_us;
    if (size_bytes > 0)
        history_add_event(history, event, piece);
}

static void history_end_chapter(History *history, GByteArray *piece)
{
    const Chapter *chapter = g_queue_peek_head(&history->chapters);
    uint64_t reached = history->logbook ? logbook_end(history->logbook) : 0;
    if (chapter->end != UINT64_MAX)
        history_add_gap(history, AUDIT__GAP_CAUSE__GAP_CAUSE_DAMAGED, chapter->end - reached,
                        piece);
    if (history->chapters.length == 1)
        history_add_gap(history, AUDIT__GAP_CAUSE__GAP_CAUSE_UNWRITTEN, history->unwritten_bytes,
                        piece);
    g_clear_pointer(&history->logbook, logbook_close);
    chapter_free(g_queue_pop_head(&history->chapters));
}

static bool history_step(History *history, GByteArray *piece, GError **error)
{
    const Chapter *chapter = g_queue_peek_head(&history->chapters);
    g_autoptr(Audit__Item) item = NULL;
    uint64_t damaged_bytes = 0;
    if (!chapter->is_gone) {
        if (!history->logbook)
            history->logbook = logbook_open(chapter->path, 0, chapter->end, error);
        if (!history->logbook || !logbook_next(history->logbook, &item, &damaged_bytes, error))
            return false;
    }
    history_add_gap(history, AUDIT__GAP_CAUSE__GAP_CAUSE_DAMAGED, damaged_bytes, piece);
    if (!item)
        history_end_chapter(history, piece);
    else if (item->kind_case == AUDIT__ITEM__KIND_EVENT)
        history_add_event(history, *item->event, piece);
    return true;
}

static bool history_read(AuditReader *reader, GByteArray *piece, GError **error)
{
    History *history = (History *)reader;
    while (history->chapters.length > 0 && piece->len < AUDIT_PIECE_BYTES)
        if (!history_step(history, piece, error))
            return false;
    return true;
}

/* Puts a chapter in front. `*header` stays NULL where the trail has lost its own. */
static bool history_prepend(History *history, Audit *audit, const char *vm_id, uint64_t end,
                            Audit__Item **header, GError **error)
{
    g_autofree char *path = audit_path(audit, vm_id, SUFFIX_TRAIL);
    g_autoptr(GError) cause = NULL;
    *header = logbook_read_header(path, &cause);
    if (cause && cause->code != TINE_ERROR_FILE_MISSING && cause->code != TINE_ERROR_DAMAGED) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    Chapter *chapter = g_new(Chapter, 1);
    *chapter = (Chapter){
        .vm_id = g_strdup(vm_id),
        .vm_name = g_strdup(*header ? (*header)->header->vm_name : ""),
        .path = g_steal_pointer(&path),
        .end = end,
        .is_gone = cause && cause->code == TINE_ERROR_FILE_MISSING,
    };
    g_queue_push_head(&history->chapters, chapter);
    if (*header)
        history->last_unix_us = (*header)->header->created_unix_us;
    return true;
}

static bool history_trace(History *history, Audit *audit, const char *vm_id, uint64_t end,
                          GError **error)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    char *id = g_strdup(vm_id);
    while (id && g_hash_table_add(seen, id) && id_is_valid(id)) {
        g_autoptr(Audit__Item) item = NULL;
        if (!history_prepend(history, audit, id, end, &item, error))
            return false;
        id = item ? g_strdup(item->header->origin_vm_id) : NULL;
        end = item ? item->header->origin_position : 0;
    }
    return true;
}

AuditReader *audit_read_events(Audit *audit, const char *vm_id, uint64_t position, GError **error)
{
    History *history = g_new0(History, 1);
    history->reader = (AuditReader){history_read, history_free};
    g_autoptr(AuditReader) reader = &history->reader;
    g_autoptr(Trail) trail = position == UINT64_MAX ? audit_find_trail(audit, vm_id) : NULL;
    if (trail)
        history->unwritten_bytes = trail_catch_up(trail);
    return history_trace(history, audit, vm_id, position, error) ? g_steal_pointer(&reader) : NULL;
}

GStrv audit_find_ids(Audit *audit, const char *prefix)
{
    g_autoptr(GStrvBuilder) ids = g_strv_builder_new();
    g_auto(GStrv) files = directory_list(audit->directory);
    for (char **file = files; *file; file++) {
        if (!g_str_has_suffix(*file, SUFFIX_TRAIL))
            continue;
        (*file)[strlen(*file) - strlen(SUFFIX_TRAIL)] = '\0';
        if (g_str_has_prefix(*file, prefix))
            g_strv_builder_add(ids, *file);
    }
    return g_strv_builder_end(ids);
}

char *audit_find_name(Audit *audit, const char *name)
{
    g_auto(GStrv) ids = audit_find_ids(audit, "");
    const char *latest = NULL;
    int64_t latest_unix_us = INT64_MIN;
    for (char **id = ids; *id; id++) {
        g_autofree char *path = audit_path(audit, *id, SUFFIX_TRAIL);
        g_autoptr(Audit__Item) item = logbook_read_header(path, NULL);
        if (item && g_str_equal(item->header->vm_name, name) &&
            item->header->created_unix_us > latest_unix_us) {
            latest = *id;
            latest_unix_us = item->header->created_unix_us;
        }
    }
    return g_strdup(latest);
}

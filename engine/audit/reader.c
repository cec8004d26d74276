/* A VM's record is put together from segments: the part of each ancestor's trail that it inherited,
 * oldest first, and then its own trail. Each trail's header names the one before it. */
#include "engine/audit/reader.h"

#include "cow-store/base/id.h"
#include "engine/audit/event.h"
#include "engine/audit/trail.h"

/* The part of one trail that belongs to the record. */
typedef struct {
    char *vm_id;
    char *vm_name;
    char *path;
    uint64_t end;
    bool is_gone;
} Segment;

typedef struct {
    AuditReader reader;
    GQueue segments;   /* still to be read, oldest first */
    ItemReader *items; /* of the first, once it is open */
    int64_t last_unix_us;
    uint64_t unwritten_bytes;
} History;

static void segment_free(void *data)
{
    Segment *segment = data;
    g_free(segment->vm_id);
    g_free(segment->vm_name);
    g_free(segment->path);
    g_free(segment);
}

static void history_free(AuditReader *reader)
{
    History *history = (History *)reader;
    g_queue_clear_full(&history->segments, segment_free);
    g_clear_pointer(&history->items, item_reader_close);
    g_free(history);
}

static void history_add_event(History *history, Audit__Event event, GByteArray *piece)
{
    const Segment *segment = g_queue_peek_head(&history->segments);
    event.vm_id = segment->vm_id;
    event.vm_name = segment->vm_name;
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

static void history_end_segment(History *history, GByteArray *piece)
{
    const Segment *segment = g_queue_peek_head(&history->segments);
    uint64_t reached = history->items ? item_reader_end(history->items) : 0;
    if (segment->end != UINT64_MAX)
        history_add_gap(history, AUDIT__GAP_CAUSE__GAP_CAUSE_DAMAGED, segment->end - reached,
                        piece);
    if (history->segments.length == 1)
        history_add_gap(history, AUDIT__GAP_CAUSE__GAP_CAUSE_UNWRITTEN, history->unwritten_bytes,
                        piece);
    g_clear_pointer(&history->items, item_reader_close);
    segment_free(g_queue_pop_head(&history->segments));
}

static bool history_step(History *history, GByteArray *piece, GError **error)
{
    const Segment *segment = g_queue_peek_head(&history->segments);
    g_autoptr(Audit__Item) item = NULL;
    uint64_t damaged_bytes = 0;
    if (!segment->is_gone) {
        if (!history->items)
            history->items = item_reader_open(segment->path, 0, segment->end, error);
        if (!history->items || !item_reader_next(history->items, &item, &damaged_bytes, error))
            return false;
    }
    history_add_gap(history, AUDIT__GAP_CAUSE__GAP_CAUSE_DAMAGED, damaged_bytes, piece);
    if (!item)
        history_end_segment(history, piece);
    else if (item->kind_case == AUDIT__ITEM__KIND_EVENT)
        history_add_event(history, *item->event, piece);
    return true;
}

static bool history_read(AuditReader *reader, GByteArray *piece, GError **error)
{
    History *history = (History *)reader;
    while (history->segments.length > 0 && piece->len < AUDIT_PIECE_BYTES)
        if (!history_step(history, piece, error))
            return false;
    return true;
}

/* Puts a segment in front. `*header` stays NULL if the trail's header is lost. */
static bool history_prepend(History *history, Audit *audit, const char *vm_id, uint64_t end,
                            Audit__Item **header, GError **error)
{
    g_autofree char *path = audit_path(audit, vm_id, SUFFIX_TRAIL);
    g_autoptr(GError) cause = NULL;
    *header = item_read_header(path, &cause);
    if (cause && cause->code != TINE_ERROR_FILE_MISSING && cause->code != TINE_ERROR_DAMAGED) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    Segment *segment = g_new(Segment, 1);
    *segment = (Segment){
        .vm_id = g_strdup(vm_id),
        .vm_name = g_strdup(*header ? (*header)->header->vm_name : ""),
        .path = g_steal_pointer(&path),
        .end = end,
        .is_gone = cause && cause->code == TINE_ERROR_FILE_MISSING,
    };
    g_queue_push_head(&history->segments, segment);
    if (*header)
        history->last_unix_us = (*header)->header->created_unix_us;
    return true;
}

static bool history_find_segments(History *history, Audit *audit, const char *vm_id, uint64_t end,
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
    return history_find_segments(history, audit, vm_id, position, error) ? g_steal_pointer(&reader)
                                                                         : NULL;
}

char *audit_find_name(Audit *audit, const char *name)
{
    g_auto(GStrv) ids = audit_find_ids(audit, "");
    const char *latest = NULL;
    int64_t latest_unix_us = INT64_MIN;
    for (char **id = ids; *id; id++) {
        g_autofree char *path = audit_path(audit, *id, SUFFIX_TRAIL);
        g_autoptr(Audit__Item) item = item_read_header(path, NULL);
        if (item && g_str_equal(item->header->vm_name, name) &&
            item->header->created_unix_us > latest_unix_us) {
            latest = *id;
            latest_unix_us = item->header->created_unix_us;
        }
    }
    return g_strdup(latest);
}

/* Captures. They are stored as items, which survive torn writes, and become pcap as they are read.
 */

/* Both are in this host's byte order, which the magic number shows. */
typedef struct {
    uint32_t magic;
    uint16_t major_version;
    uint16_t minor_version;
    uint32_t reserved[2];
    uint32_t frame_bytes_max;
    uint32_t link_type;
} PcapHeader;

typedef struct {
    uint32_t seconds;
    uint32_t microseconds;
    uint32_t captured_bytes;
    uint32_t original_bytes;
} PcapRecord;

enum {
    PCAP_FRAME_BYTES_MAX = 256 * 1024,
    PCAP_ETHERNET = 1,
};

typedef struct {
    AuditReader reader;
    GQueue files; /* oldest first */
    int64_t until_unix_us;
    bool begun;
} Pcap;

static void pcap_free(AuditReader *reader)
{
    Pcap *pcap = (Pcap *)reader;
    g_queue_clear_full(&pcap->files, (GDestroyNotify)item_reader_close);
    g_free(pcap);
}

static void pcap_add_header(GByteArray *piece)
{
    const PcapHeader header = {0xa1b2c3d4, 2, 4, {0}, PCAP_FRAME_BYTES_MAX, PCAP_ETHERNET};
    g_byte_array_append(piece, (const uint8_t *)&header, sizeof header);
}

static void pcap_add_packet(GByteArray *piece, const Audit__Packet *packet)
{
    const PcapRecord record = {
        .seconds = packet->unix_us / G_USEC_PER_SEC,
        .microseconds = packet->unix_us % G_USEC_PER_SEC,
        .captured_bytes = MIN(packet->frame.len, PCAP_FRAME_BYTES_MAX),
        .original_bytes = packet->frame.len,
    };
    g_byte_array_append(piece, (const uint8_t *)&record, sizeof record);
    g_byte_array_append(piece, packet->frame.data, record.captured_bytes);
}

static bool pcap_read(AuditReader *reader, GByteArray *piece, GError **error)
{
    Pcap *pcap = (Pcap *)reader;
    if (!pcap->begun)
        pcap_add_header(piece);
    pcap->begun = true;
    while (pcap->files.length > 0 && piece->len < AUDIT_PIECE_BYTES) {
        g_autoptr(Audit__Item) item = NULL;
        uint64_t damaged_bytes = 0;
        if (!item_reader_next(g_queue_peek_head(&pcap->files), &item, &damaged_bytes, error))
            return false;
        if (!item)
            item_reader_close(g_queue_pop_head(&pcap->files));
        else if (item->kind_case == AUDIT__ITEM__KIND_PACKET &&
                 item->packet->unix_us <= pcap->until_unix_us)
            pcap_add_packet(piece, item->packet);
    }
    return true;
}

static bool pcap_open_file(Pcap *pcap, Audit *audit, const char *vm_id, const char *suffix,
                           GError **error)
{
    g_autofree char *path = audit_path(audit, vm_id, suffix);
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return true;
    ItemReader *items = item_reader_open(path, 0, UINT64_MAX, error);
    if (items)
        g_queue_push_tail(&pcap->files, items);
    return items != NULL;
}

static bool pcap_open_files(Pcap *pcap, Audit *audit, const char *vm_id, GError **error)
{
    /* The lock keeps the files from being rotated between the two openings. */
    g_autoptr(Trail) trail = audit_find_trail(audit, vm_id);
    if (trail) {
        trail_catch_up(trail);
        pthread_mutex_lock(trail_file_mutex(trail));
    }
    bool opened = pcap_open_file(pcap, audit, vm_id, SUFFIX_OLD_CAPTURE, error) &&
                  pcap_open_file(pcap, audit, vm_id, SUFFIX_CAPTURE, error);
    if (trail)
        pthread_mutex_unlock(trail_file_mutex(trail));
    return opened;
}

AuditReader *audit_read_capture(Audit *audit, const char *vm_id, int64_t until_unix_us,
                                bool may_be_empty, GError **error)
{
    Pcap *pcap = g_new(Pcap, 1);
    *pcap = (Pcap){.reader = {pcap_read, pcap_free}, .until_unix_us = until_unix_us};
    g_autoptr(AuditReader) reader = &pcap->reader;
    if (!pcap_open_files(pcap, audit, vm_id, error))
        return NULL;
    if (pcap->files.length > 0 || may_be_empty)
        return g_steal_pointer(&reader);
    fail(error, TINE_ERROR_NOT_FOUND,
         "no packets were captured; 'tine policy VM --pcap' begins a capture");
    return NULL;
}

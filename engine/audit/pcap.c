/* A capture is stored as a logbook, which survives torn writes, and becomes pcap as it is read. */
#include "engine/audit/audit-private.h"
#include "engine/audit/reader.h"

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
    GQueue logbooks; /* oldest first */
    int64_t until_unix_us;
    bool begun;
} Pcap;

static void pcap_free(AuditReader *reader)
{
    Pcap *pcap = (Pcap *)reader;
    g_queue_clear_full(&pcap->logbooks, (GDestroyNotify)logbook_close);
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
    while (pcap->logbooks.length > 0 && piece->len < AUDIT_PIECE_BYTES) {
        g_autoptr(Audit__Item) item = NULL;
        uint64_t damaged_bytes = 0;
        if (!logbook_next(g_queue_peek_head(&pcap->logbooks), &item, &damaged_bytes, error))
            return false;
        if (!item)
            logbook_close(g_queue_pop_head(&pcap->logbooks));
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
    LogbookReader *logbook = logbook_open(path, 0, UINT64_MAX, error);
    if (logbook)
        g_queue_push_tail(&pcap->logbooks, logbook);
    return logbook != NULL;
}

static bool pcap_open_files(Pcap *pcap, Audit *audit, const char *vm_id, GError **error)
{
    /* The lock keeps the files from being rotated between the two openings. */
    g_autoptr(Trail) trail = audit_find_trail(audit, vm_id);
    if (trail) {
        trail_catch_up(trail);
        pthread_mutex_lock(&trail->file_mutex);
    }
    bool opened = pcap_open_file(pcap, audit, vm_id, SUFFIX_OLD_CAPTURE, error) &&
                  pcap_open_file(pcap, audit, vm_id, SUFFIX_CAPTURE, error);
    if (trail)
        pthread_mutex_unlock(&trail->file_mutex);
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
    if (pcap->logbooks.length > 0 || may_be_empty)
        return g_steal_pointer(&reader);
    fail(error, TINE_ERROR_NOT_FOUND,
         "no packets were captured; 'tine policy VM --pcap' begins a capture");
    return NULL;
}

/* Reading records and captures, in pieces, as they were when the reader was opened. Calls block. */
#pragma once

#include "engine/audit/audit.h"

typedef struct AuditReader AuditReader;
struct AuditReader {
    /* Adds about AUDIT_PIECE_BYTES to `piece`, or nothing at the end. */
    bool (*read)(AuditReader *reader, GByteArray *piece, GError **error);
    void (*free)(AuditReader *reader);
};

enum {
    AUDIT_PIECE_BYTES = 256 * 1024,
};

static inline void audit_reader_free(AuditReader *reader)
{
    reader->free(reader);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AuditReader, audit_reader_free)

/* What the VM inherited, and then its own events up to `position`, which may be UINT64_MAX. Each
 * piece is a packed audit.Events. What is damaged or gone becomes a Gap. */
AuditReader *audit_read_events(Audit *audit, const char *vm_id, uint64_t position, GError **error);

/* The VM's own frames up to a time, which may be INT64_MAX. The pieces make a pcap file. Without a
 * capture it fails with TINE_ERROR_NOT_FOUND, unless `may_be_empty`. */
AuditReader *audit_read_capture(Audit *audit, const char *vm_id, int64_t until_unix_us,
                                bool may_be_empty, GError **error);

/* The id of the latest VM of that name, even one that was removed, or NULL. Free with g_free(). */
char *audit_find_name(Audit *audit, const char *name);

/* An entry's audit record and packet capture, as the trees of its Evidence. What was imported stays
 * there, and never joins the records of this home's VMs. Calls block. */
#pragma once

#include "cow-store/tree/tree.h"
#include "engine/audit/reader.h"
#include "snapshot/entry.h"

typedef enum {
    EVIDENCE_AUDIT,
    EVIDENCE_CAPTURE,
} EvidenceKind;

/* All that `reader` gives. */
bool evidence_store(Ingest *ingest, EvidenceKind kind, AuditReader *reader, Tree *out,
                    GError **error);

/* Of an entry that was imported. A capture that is absent fails with TINE_ERROR_NOT_FOUND. */
AuditReader *evidence_read(Store *store, Entry *entry, EvidenceKind kind, GError **error);

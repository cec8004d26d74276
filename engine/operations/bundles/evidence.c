#include "engine/operations/bundles/evidence.h"

#include "snapshot/content.h"

enum {
    MAX_BYTES = 1 << 30,
    MAX_PIECE_BYTES = 4 << 20,
};

bool evidence_store(Ingest *ingest, EvidenceKind kind, AuditReader *reader, Tree *out,
                    GError **error)
{
    g_autoptr(GByteArray) all = g_byte_array_new();
    for (;;) {
        g_autoptr(GByteArray) piece = g_byte_array_new();
        if (!reader->read(reader, piece, error))
            return false;
        if (piece->len == 0)
            return tree_from_bytes(ingest, all->data, all->len, out, error);
        uint32_t length = GUINT32_TO_LE(piece->len);
        if (kind == EVIDENCE_AUDIT)
            g_byte_array_append(all, (const uint8_t *)&length, sizeof length);
        g_byte_array_append(all, piece->data, piece->len);
        if (all->len > MAX_BYTES)
            return fail(error, TINE_ERROR_EXHAUSTED, "its audit record is larger than 1 GiB");
    }
}

typedef struct {
    AuditReader reader;
    Store *store;
    EvidenceKind kind;
    Tree tree;
    Pin *pin;
    uint64_t offset;
} Witness;

static bool take(Witness *witness, void *out, size_t size, GError **error)
{
    witness->offset += size;
    return tree_read(witness->store, &witness->tree, out, size, witness->offset - size, error);
}

static bool witness_read(AuditReader *reader, GByteArray *piece, GError **error)
{
    Witness *witness = (Witness *)reader;
    uint64_t left = witness->tree.size_bytes - witness->offset;
    uint32_t length = MIN(left, AUDIT_PIECE_BYTES);
    if (left > 0 && witness->kind == EVIDENCE_AUDIT) {
        if (left > sizeof length && !take(witness, &length, sizeof length, error))
            return false;
        length = GUINT32_FROM_LE(length);
        if (length == 0 || length > MAX_PIECE_BYTES || sizeof length + length > left)
            return fail(error, TINE_ERROR_DAMAGED, "the audit record of its bundle is malformed");
    }
    g_byte_array_set_size(piece, length);
    return take(witness, piece->data, length, error);
}

static void witness_free(AuditReader *reader)
{
    pin_free(((Witness *)reader)->pin);
    g_free(reader);
}

AuditReader *evidence_read(Store *store, Entry *entry, EvidenceKind kind, GError **error)
{
    const Record__Tree *record =
        kind == EVIDENCE_AUDIT ? entry->evidence->audit : entry->evidence->capture;
    if (!record && kind == EVIDENCE_CAPTURE) {
        fail(error, TINE_ERROR_NOT_FOUND, "its bundle brought no packets");
        return NULL;
    }
    Witness *witness = g_new(Witness, 1);
    *witness = (Witness){
        .reader = {witness_read, witness_free},
        .store = store,
        .kind = kind,
        .tree = record ? tree_from_record(record) : tree_empty(0),
    };
    witness->pin = pin_new(store, &witness->tree, 1);
    return &witness->reader;
}

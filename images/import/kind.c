#include "images/import/kind.h"

#include "cow-store/base/file.h"
#include "images/programs/assembler.h"
#include "snapshot/bundle/stream.h"

#define MARK(offset, bytes) (offset), (bytes), sizeof(bytes) - 1

enum {
    TAR_HEADER_BYTES = 512,
    TAR_CHECKSUM_OFFSET = 148,
    TAR_CHECKSUM_BYTES = 8,
    /* Offsets in a qcow2 header, whose numbers are big-endian. */
    QCOW2_VERSION = 4,
    QCOW2_BACKING_FILE = 8,
    QCOW2_ENCRYPTION = 32,
    QCOW2_INCOMPATIBLE_FEATURES = 72,
    QCOW2_DATA_FILE_FEATURE = 1 << 2,
};

typedef struct {
    size_t offset;
    const char *bytes;
    size_t size;
    const char *name;
} Signature;

static const Signature raw_disks[] = {
    {MARK(510, "\x55\xaa"), "a partition table"},
    {MARK(1080, "\x53\xef"), "ext4"},
    {MARK(0, "XFSB"), "XFS"},
    {MARK(65600, "_BHRfS_M"), "Btrfs"},
    {MARK(512, "LABELONE"), "LVM"},
};

static const Signature foreign_disks[] = {
    {MARK(0, "KDMV"), "VMDK"},    {MARK(0, "# Disk DescriptorFile"), "VMDK"},
    {MARK(0, "conectix"), "VHD"}, {MARK(0, "vhdxfile"), "VHDX"},
    {MARK(0, "QED\0"), "QED"},    {MARK(64, "\x7f\x10\xda\xbe"), "VDI"},
};

static const char *find_signature(const uint8_t *head, const Signature *signatures, size_t count)
{
    for (const Signature *signature = signatures; signature < signatures + count; signature++)
        if (memcmp(head + signature->offset, signature->bytes, signature->size) == 0)
            return signature->name;
    return NULL;
}

static uint64_t number_at(const uint8_t *head, size_t offset, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | head[offset + i];
    return number;
}

/* QEMU would open the file that a header names, whatever it is. */
static bool check_qcow2_header(const uint8_t *head, GError **error)
{
    uint64_t version = number_at(head, QCOW2_VERSION, 4);
    const char *problem = NULL;
    if (version != 2 && version != 3)
        problem = "has an unknown version of qcow";
    else if (number_at(head, QCOW2_BACKING_FILE, 8))
        problem = "has a backing file";
    else if (version == 3 &&
             (number_at(head, QCOW2_INCOMPATIBLE_FEATURES, 8) & QCOW2_DATA_FILE_FEATURE))
        problem = "has an external data file";
    else if (number_at(head, QCOW2_ENCRYPTION, 4))
        problem = "is encrypted";
    return !problem ||
           fail(error, TINE_ERROR_UNSUPPORTED,
                "the disk %s; if you trust it, make a plain one with qemu-img convert", problem);
}

/* The oldest tar has no magic number, but every header has a checksum. */
static bool is_tar(const uint8_t *head)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < TAR_HEADER_BYTES; i++)
        sum += i - TAR_CHECKSUM_OFFSET < TAR_CHECKSUM_BYTES ? ' ' : head[i];
    g_autofree char *stated = g_strndup((char *)head + TAR_CHECKSUM_OFFSET, TAR_CHECKSUM_BYTES);
    return g_ascii_strtoull(stated, NULL, 8) == sum;
}

/* `head` has ASSEMBLE_HEAD_BYTES, which are zeros after the source's `size_bytes`. */
static bool head_detect(const uint8_t *head, uint64_t size_bytes, SourceKind *kind, GError **error)
{
    if (size_bytes == 0)
        return fail(error, TINE_ERROR_INVALID, "it is empty");

    *kind = is_tar(head)                      ? SOURCE_TAR
            : memcmp(head, "QFI\xfb", 4) == 0 ? SOURCE_QCOW2
                                              : SOURCE_RAW_DISK;
    if (*kind != SOURCE_RAW_DISK)
        return *kind == SOURCE_TAR || check_qcow2_header(head, error);
    const char *foreign = find_signature(head, foreign_disks, G_N_ELEMENTS(foreign_disks));
    if (foreign)
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "it is a %s disk; make a qcow2 of it with qemu-img convert", foreign);
    if (memcmp(head, BUNDLE_MAGIC, strlen(BUNDLE_MAGIC)) == 0)
        return fail(error, TINE_ERROR_INVALID, "it is a bundle, which 'tine import' takes");
    return find_signature(head, raw_disks, G_N_ELEMENTS(raw_disks)) ||
           fail(error, TINE_ERROR_INVALID, "it is neither a tar archive nor a qcow2 or raw disk");
}

bool source_kind_detect(Slice slice, SourceKind *kind, GError **error)
{
    g_autofree uint8_t *head = g_malloc0(ASSEMBLE_HEAD_BYTES);
    if (!file_read_at(slice.fd, head, MIN(slice.size_bytes, ASSEMBLE_HEAD_BYTES), slice.offset))
        return fail_errno(error, "cannot read it");
    return head_detect(head, slice.size_bytes, kind, error);
}

static bool head_decode(Decoder *decoder, uint8_t *head, size_t *filled, GError **error)
{
    const void *data;
    for (size_t size = 1; size > 0 && *filled < ASSEMBLE_HEAD_BYTES; *filled += size) {
        if (!decoder_read(decoder, &data, &size, error))
            return false;
        memcpy(head + *filled, data, MIN(size, ASSEMBLE_HEAD_BYTES - *filled));
    }
    return true;
}

bool source_kind_preview(Slice slice, bool is_whole, SourceKind *kind, GError **error)
{
    g_autoptr(Decoder) decoder = decoder_new(slice, NULL, NULL, "");
    g_autofree uint8_t *head = g_malloc0(ASSEMBLE_HEAD_BYTES);
    size_t size = 0;
    bool decoded = head_decode(decoder, head, &size, error);
    if (is_whole || size >= ASSEMBLE_HEAD_BYTES || !decoder_reached_end(decoder))
        return decoded && head_detect(head, size, kind, error);
    g_clear_error(error);
    return fail(error, ASSEMBLE_NEEDS_MORE, "too little of it has arrived");
}

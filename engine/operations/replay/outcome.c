#include "engine/operations/replay/outcome.h"

#include <string.h>

static ProtobufCBinaryData hash_to_record(const PageId *hash)
{
    return (ProtobufCBinaryData){PAGE_ID_BYTES, (uint8_t *)hash->bytes};
}

Record__Outcome outcome_to_record(const Outcome *outcome)
{
    Record__Outcome record = RECORD__OUTCOME__INIT;
    record.instructions = outcome->instructions;
    record.output_hash = hash_to_record(&outcome->summary.hash);
    record.output_bytes = outcome->summary.output_bytes;
    record.status = outcome->summary.status;
    record.timed_out = outcome->summary.timed_out;
    record.memory_hash = hash_to_record(&outcome->content.memory.root);
    record.disk_hash = hash_to_record(&outcome->content.disk.root);
    return record;
}

static bool hashes_differ(ProtobufCBinaryData one, ProtobufCBinaryData other)
{
    return memcmp(one.data, other.data, PAGE_ID_BYTES) != 0;
}

char *outcome_list_differences(const Record__Outcome *one, const Record__Outcome *other)
{
    const char *parts[5] = {0};
    size_t count = 0;
    if (hashes_differ(one->output_hash, other->output_hash) ||
        one->output_bytes != other->output_bytes || one->status != other->status ||
        one->timed_out != other->timed_out)
        parts[count++] = "output";
    if (one->instructions != other->instructions)
        parts[count++] = "instruction count";
    if (hashes_differ(one->memory_hash, other->memory_hash))
        parts[count++] = "memory";
    if (hashes_differ(one->disk_hash, other->disk_hash))
        parts[count++] = "disk";
    return count > 0 ? g_strjoinv(", ", (char **)parts) : NULL;
}

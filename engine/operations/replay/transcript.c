#include "engine/operations/replay/transcript.h"

#include <string.h>

#include "guest-agent/wire/frame.h"

struct Transcript {
    OutputFunc output;
    void *data;
    GChecksum *checksum;
    CommandSummary summary;

    FrameDecoder *decoder;
    bool welcomed;
    uint32_t next_sequence;
};

Transcript *transcript_new(OutputFunc output, void *data)
{
    Transcript *transcript = g_new(Transcript, 1);
    *transcript = (Transcript){
        .output = output,
        .data = data,
        .checksum = g_checksum_new(G_CHECKSUM_SHA256),
        .decoder = frame_decoder_new(),
    };
    return transcript;
}

void transcript_free(Transcript *transcript)
{
    frame_decoder_free(transcript->decoder);
    g_checksum_free(transcript->checksum);
    g_free(transcript);
}

static void hash_heading(Transcript *transcript, uint8_t letter, uint64_t number)
{
    number = GUINT64_TO_LE(number);
    g_checksum_update(transcript->checksum, &letter, sizeof letter);
    g_checksum_update(transcript->checksum, (const void *)&number, sizeof number);
}

bool transcript_add(Transcript *transcript, const Agent__ProcessEvent *event, GError **error)
{
    CommandSummary *summary = &transcript->summary;
    if (summary->exited)
        return true;
    if (event->event_case == AGENT__PROCESS_EVENT__EVENT_EXIT) {
        summary->exited = true;
        summary->status = event->exit->status;
        summary->timed_out = event->exit->timed_out;
        hash_heading(transcript, summary->timed_out ? 't' : 'x', (uint32_t)summary->status);
    }
    if (event->event_case != AGENT__PROCESS_EVENT__EVENT_OUTPUT)
        return true;
    const Agent__Output *output = event->output;
    summary->output_bytes += output->data.len;
    hash_heading(transcript, output->stderr ? 'e' : 'o', output->data.len);
    g_checksum_update(transcript->checksum, output->data.data, (gssize)output->data.len);
    return transcript->output(output, transcript->data, error);
}

static bool is_welcome(const Frame *frame, uint64_t nonce)
{
    Agent__Welcome *welcome =
        frame->type == FRAME_WELCOME ? frame_unpack(frame, &agent__welcome__descriptor) : NULL;
    bool matches = welcome && welcome->nonce == nonce;
    agent__welcome__free_unpacked(welcome, NULL);
    return matches;
}

/* As the link does, this drops the frames that the agent sends again after a repeated Hello. */
static bool add_frame(Transcript *transcript, const CommandStream *command, const Frame *frame,
                      GError **error)
{
    transcript->welcomed |= is_welcome(frame, command->nonce);
    if (!transcript->welcomed || frame->type < FRAME_OPEN ||
        frame->sequence != transcript->next_sequence)
        return true;
    transcript->next_sequence++;
    if (frame->type != FRAME_MESSAGE || frame->stream != command->stream)
        return true;
    Agent__ProcessEvent *event = frame_unpack(frame, &agent__process_event__descriptor);
    bool added = !event || transcript_add(transcript, event, error);
    agent__process_event__free_unpacked(event, NULL);
    return added;
}

bool transcript_add_bytes(Transcript *transcript, const CommandStream *command,
                          const uint8_t *bytes, size_t size, GError **error)
{
    const uint8_t *end = bytes + size;
    for (Frame frame; frame_decode(transcript->decoder, &bytes, end, &frame);)
        if (!add_frame(transcript, command, &frame, error))
            return false;
    return true;
}

CommandSummary transcript_summary(const Transcript *transcript)
{
    CommandSummary summary = transcript->summary;
    g_autoptr(GChecksum) copy = g_checksum_copy(transcript->checksum);
    g_checksum_get_digest(copy, summary.hash.bytes, &(gsize){sizeof summary.hash.bytes});
    return summary;
}

/* Outcomes */

static ProtobufCBinaryData hash_to_record(const PageId *hash)
{
    return (ProtobufCBinaryData){PAGE_ID_BYTES, (uint8_t *)hash->bytes};
}

Record__Outcome outcome_to_record(const RunOutcome *outcome)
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

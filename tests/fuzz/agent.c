/* What comes over the agent's port. */
#include "engine/link/reply.h"
#include "engine/operations/compare/listing.h"
#include "guest-agent/wire/agent.pb-c.h"
#include "guest-agent/wire/session.h"
#include "tests/fuzz/fuzz.h"

/* The frames that it holds, encoded again. */
static GBytes *recode(Input input, size_t piece_bytes)
{
    GByteArray *encoded = g_byte_array_new();
    FrameDecoder *decoder = frame_decoder_new();
    while (input.size > 0) {
        Input piece = input_take(&input, piece_bytes);
        const uint8_t *next = piece.bytes;
        for (Frame frame; frame_decode(decoder, &next, piece.bytes + piece.size, &frame);) {
            g_autofree uint8_t *bytes = g_malloc(frame_encoded_max(&frame));
            g_byte_array_append(encoded, bytes, frame_encode(&frame, bytes));
        }
    }
    frame_decoder_free(decoder);
    return g_byte_array_free_to_bytes(encoded);
}

void fuzz_agent_frames(Input input)
{
    size_t piece_bytes = input_take_number(&input, 1) + 1;
    g_autoptr(GBytes) whole = recode(input, SIZE_MAX);
    g_autoptr(GBytes) in_pieces = recode(input, piece_bytes);
    g_autoptr(GBytes) again =
        recode((Input){g_bytes_get_data(whole, NULL), g_bytes_get_size(whole)}, SIZE_MAX);
    g_assert_true(g_bytes_equal(whole, in_pieces) && g_bytes_equal(whole, again));
}

static void read_frame(const Frame *frame)
{
    g_autoptr(GError) error = NULL;
    if (frame->type == FRAME_END) {
        g_assert_true(
            reply_check_status(frame, &error) ||
            (g_utf8_validate(error->message, -1, NULL) && !strpbrk(error->message, "\n\r\033")));
        return;
    }
    const ProtobufCMessageDescriptor *types[] = {
        &agent__request__descriptor,
        &agent__process_event__descriptor,
        &agent__list_processes_response__descriptor,
        &agent__tree_part__descriptor,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        protobuf_c_message_free_unpacked(reply_unpack(frame, types[i], NULL), NULL);
}

static void serve_channels(Session *session, Outbox *outbox, GPtrArray *channels)
{
    for (Channel *channel; (channel = session_next_changed(session));) {
        if (!g_ptr_array_find(channels, channel, NULL))
            g_ptr_array_add(channels, channel);
        for (OwnedFrame *owned; (owned = channel_take(channel)); free(owned))
            read_frame(&owned->frame);
        channel_send(channel, FRAME_MESSAGE, NULL);
        if (channel_state(channel) != CHANNEL_OPEN)
            g_ptr_array_remove(channels, channel);
    }
    const uint8_t *bytes;
    for (size_t size; (size = outbox_peek(outbox, &bytes));)
        outbox_advance(outbox, size - size / 2);
}

/* A byte for the side, then frames: a byte each of type, sequence, stream and size, and a payload.
 */
void fuzz_agent_session(Input input)
{
    SessionSide side = input_take_number(&input, 1) % 2 ? SESSION_GUEST : SESSION_HOST;
    Outbox *outbox = outbox_new();
    Session *session = session_new(side, outbox);
    GPtrArray *channels = g_ptr_array_new_with_free_func((GDestroyNotify)channel_release);
    outbox_start(outbox);
    for (int i = 0; side == SESSION_HOST && i < 3; i++)
        g_ptr_array_add(channels, session_open(session, owned_frame_pack(FRAME_OPEN, 0, NULL)));

    while (input.size > 0) {
        uint64_t header = input_take_number(&input, 4);
        Input payload = input_take(&input, header >> 24);
        Frame frame = {header & 0xff, header >> 8 & 0xff, header >> 16 & 0xff, payload.size,
                       payload.bytes};
        if (!session_accept(session, &frame)) {
            session_restart(session);
            outbox_start(outbox);
        }
        serve_channels(session, outbox, channels);
    }
    g_ptr_array_unref(channels);
    session_free(session);
    outbox_free(outbox);
}

void fuzz_scan(Input input)
{
    const uint64_t disk_bytes = UINT64_C(1) << 48;
    g_autoptr(GError) error = NULL;
    g_autoptr(Listing) listing = listing_parse(input.bytes, input.size, disk_bytes, &error);
    assert_outcome(listing != NULL, error);
    for (size_t i = 0; listing && i < listing->files->len; i++) {
        const ListedFile *file = listing->files->pdata[i];
        g_assert_true(*file->path == '/' && !strstr(file->path, "/../"));
        for (size_t j = 0; file->extents && j < file->extents->len; j++) {
            const FileExtent *extent = &g_array_index(file->extents, FileExtent, j);
            g_assert_cmpuint(extent->offset + extent->size_bytes, <=, file->size_bytes);
            g_assert_cmpuint(extent->disk_offset + extent->size_bytes, <=, disk_bytes);
        }
    }
}

/* What a replay reads from an untrusted recording, and from its guest. */
#include <string.h>

#include "engine/operations/replay/clocks.h"
#include "engine/operations/replay/log.h"
#include "engine/operations/replay/replay-machine.h"
#include "engine/operations/replay/transcript.h"
#include "guest-agent/wire/frame.h"

#define HEADER "\0\xe0\x20\x0c\0\0\0\0\0\0\0\0"
#define FIVE_INSTRUCTIONS "\0\0\0\0\x05"
#define RANDOM "\x1b\0\0\0\0\0\0\0\x08........"
#define EVENTS FIVE_INSTRUCTIONS RANDOM "\x07\0\0\0\0\x02hi\x01" FIVE_INSTRUCTIONS
#define END "\x27"

#define TIMER "QEVM\0\0\0\x03\x04\0\0\0\0\x05timer\0\0\0\0\0\0\0\x02"
#define NUMBER(byte) "\0\0\0\0\0\0\0" byte
#define CLOCKS(tsc, clock) NUMBER(tsc) NUMBER("\0") NUMBER(clock)
#define COUNT(bias, count) "\x05\x0ctimer/icount\0\0\0\x01" NUMBER(bias) NUMBER(count)
#define NEVER "\xff\xff\xff\xff\xff\xff\xff\xff"
#define AWAKE "\x05\x17timer/icount/warp_timer\0\0\0\x01" NEVER NEVER
#define FOOTER "\x7e\0\0\0\0"
#define TEN ".........."
#define REPLAY "\x04\0\0\0\x01\x06replay\0\0\0\0\0\0\0\x02" TEN TEN TEN TEN TEN TEN FOOTER

#define BYTES(literal) g_bytes_new_static((literal), sizeof(literal) - 1)
#define PASSES(literal) passes((literal), sizeof(literal) - 1)

/* On a copy of the exact size, so that a sanitizer sees a read past its end. */
static bool passes(const char *log, size_t size)
{
    g_autofree uint8_t *copy = g_memdup2(log, size);
    uint64_t instructions;
    return log_check(copy, size, &instructions, NULL);
}

static void test_a_log_is_cut_at_the_request_to_quit(void)
{
    uint8_t log[] = HEADER EVENTS "\x0c\x1e\x0e" END;
    size_t size = sizeof log - 1;
    uint64_t instructions = 0;
    g_assert_true(log_seal(log, &size, &instructions, NULL));
    g_assert_cmpmem(log, size, HEADER EVENTS END, sizeof(HEADER EVENTS END) - 1);
    g_assert_cmpuint(instructions, ==, 10);
}

static void test_a_log_that_could_mislead_qemu_is_refused(void)
{
    static const char log[] = HEADER EVENTS END;
    for (size_t size = 0; size <= sizeof log; size++)
        g_assert_cmpint(passes(log, size), ==, size == sizeof log - 1);
    g_assert_true(PASSES("\0\xe0\x20\x0e\0\0\0\0\0\0\0\0" END));
    g_assert_false(PASSES("\0\xe0\x20\x0f\0\0\0\0\0\0\0\0" END));
    g_assert_false(PASSES(HEADER "\x1b\0\0\0\0\0\0\0\x09........." END)); /* a long draw */
    g_assert_false(PASSES(HEADER "\x07\x01\0\0\0\x02hi" END));            /* another port */
    g_assert_false(PASSES(HEADER "\x09\x01\0\0\0\0\0\0\0\x02hi" END));    /* another NIC */
    g_assert_false(PASSES(HEADER "\x16\0\0\0\x01\0\0\0\x02" END));        /* half a write */
    g_assert_false(PASSES(HEADER "\0\x80\0\0\0" END));                    /* a step back */
    g_assert_false(PASSES(HEADER "\x0c" END));                            /* an early quit */
}

static void assert_converts(GBytes *(*convert)(GBytes *, GError **), GBytes *from, GBytes *to)
{
    g_autoptr(GBytes) result = convert(from, NULL);
    g_assert_true(g_bytes_equal(result, to));
    for (size_t size = 0; size < g_bytes_get_size(from) - strlen("rest"); size++) {
        g_autoptr(GBytes) cut = g_bytes_new(g_bytes_get_data(from, NULL), size);
        g_assert_null(convert(cut, NULL));
    }
    g_bytes_unref(from);
    g_bytes_unref(to);
}

static void test_no_clock_runs_backwards(void)
{
    assert_converts(clocks_to_counted, BYTES(TIMER CLOCKS("\x09", "\x04") FOOTER "rest"),
                    BYTES(TIMER CLOCKS("\x09", "\x09") COUNT("\x09", "\0") AWAKE FOOTER "rest"));
    assert_converts(
        clocks_to_ordinary,
        BYTES(TIMER CLOCKS("\x01", "\x01") COUNT("\x09", "\x03") AWAKE FOOTER REPLAY "rest"),
        BYTES(TIMER CLOCKS("\x21", "\x21") FOOTER "rest"));
}

static void test_the_clocks_are_found_in_a_later_qemus_state(void)
{
#define APIC \
    "\x04\0\0\0\x07\x04" \
    "apic" TEN FOOTER
#define REPLAY_3 "\x04\0\0\0\x01\x06replay\0\0\0\0\0\0\0\x03" TEN TEN TEN TEN TEN TEN "." FOOTER
    assert_converts(
        clocks_to_ordinary,
        BYTES(APIC TIMER CLOCKS("\x01", "\x01") COUNT("\x09", "\x03") FOOTER APIC REPLAY_3 "rest"),
        BYTES(APIC TIMER CLOCKS("\x21", "\x21") FOOTER APIC "rest"));
}

static void test_a_recording_of_another_version_is_refused(void)
{
    const struct {
        uint32_t version;
        const char *advice;
    } cases[] = {{1, "record it again"}, {RECORDING_VERSION + 1, "needs a newer Tine"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Record__Recording recording = RECORD__RECORDING__INIT;
        recording.version = cases[i].version;
        g_autoptr(GError) error = NULL;
        g_assert_false(recording_check(&recording, &error));
        g_assert_error(error, TINE_ERROR, TINE_ERROR_UNSUPPORTED);
        g_assert_true(g_str_has_suffix(error->message, cases[i].advice));
    }
}

static bool collect(const Agent__Output *output, void *data, GError **error)
{
    g_string_append_len(data, (const char *)output->data.data, (gssize)output->data.len);
    return true;
}

static void say(Transcript *transcript, FrameType type, uint32_t sequence, uint32_t stream,
                const ProtobufCMessage *message)
{
    OwnedFrame *owned = owned_frame_pack(type, stream, message);
    owned->frame.sequence = sequence;
    uint8_t bytes[256];
    size_t size = frame_encode(&owned->frame, bytes);
    free(owned);
    for (size_t i = 0; i < size; i++)
        g_assert_true(transcript_add_bytes(transcript, &(CommandStream){7, 2}, bytes + i, 1, NULL));
}

static void say_output(Transcript *transcript, uint32_t sequence, uint32_t stream, char *text)
{
    Agent__Output output = AGENT__OUTPUT__INIT;
    output.data = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
    Agent__ProcessEvent event = AGENT__PROCESS_EVENT__INIT;
    event.event_case = AGENT__PROCESS_EVENT__EVENT_OUTPUT;
    event.output = &output;
    say(transcript, FRAME_MESSAGE, sequence, stream, &event.base);
}

static void test_only_the_commands_output_is_heard_and_only_once(void)
{
    g_autoptr(GString) heard = g_string_new(NULL);
    g_autoptr(Transcript) transcript = transcript_new(collect, heard);
    Agent__Welcome welcome = AGENT__WELCOME__INIT;
    say(transcript, FRAME_WELCOME, 0, 0, &welcome.base);
    say_output(transcript, 0, 2, "for an earlier host");
    welcome.nonce = 7;
    say(transcript, FRAME_WELCOME, 0, 0, &welcome.base);
    say_output(transcript, 0, 1, "of another stream");
    say_output(transcript, 1, 2, "one ");
    say(transcript, FRAME_WELCOME, 0, 0, &welcome.base);
    say_output(transcript, 1, 2, "one ");
    say_output(transcript, 2, 2, "two");

    g_assert_cmpstr(heard->str, ==, "one two");
    g_assert_cmpuint(transcript_summary(transcript).output_bytes, ==, heard->len);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/log/seal", test_a_log_is_cut_at_the_request_to_quit);
    g_test_add_func("/log/refusals", test_a_log_that_could_mislead_qemu_is_refused);
    g_test_add_func("/clocks/forwards", test_no_clock_runs_backwards);
    g_test_add_func("/clocks/later", test_the_clocks_are_found_in_a_later_qemus_state);
    g_test_add_func("/recording/versions", test_a_recording_of_another_version_is_refused);
    g_test_add_func("/transcript/once", test_only_the_commands_output_is_heard_and_only_once);
    return g_test_run();
}

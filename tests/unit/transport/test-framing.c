#include "grpc-api/proto/tine/v1/processes.pb-c.h"
#include "grpc-api/transport/framing.h"

static const ProtobufCMessageDescriptor *const type = &tine__v1__exec_request__descriptor;

static void request_put(ByteQueue *queue, uint64_t timeout_ms)
{
    char *command[] = {"echo", "", "h\u00e9llo"};
    Tine__V1__Start start = TINE__V1__START__INIT;
    start.command = command;
    start.n_command = G_N_ELEMENTS(command);
    start.timeout_ms = timeout_ms;
    Tine__V1__ExecRequest request = TINE__V1__EXEC_REQUEST__INIT;
    request.request_case = TINE__V1__EXEC_REQUEST__REQUEST_START;
    request.start = &start;
    framing_put(queue, &request.base);
}

static void test_a_stream_may_be_cut_anywhere(void)
{
    enum {
        COUNT = 5000
    };
    ByteQueue sent = {0};
    ByteQueue arrived = {0};
    for (uint64_t i = 0; i < COUNT; i++)
        request_put(&sent, i);

    for (uint64_t taken = 0; taken < COUNT;) {
        g_autoptr(ProtobufCMessage) message = NULL;
        g_assert_true(framing_take(&arrived, type, 100, &message, NULL));
        if (message) {
            g_assert_cmpuint(((Tine__V1__ExecRequest *)message)->start->timeout_ms, ==, taken++);
            continue;
        }
        size_t size = g_test_rand_int_range(1, (int)MIN(sent.size, 80) + 1);
        byte_queue_append(&arrived, byte_queue_front(&sent), size);
        byte_queue_drop(&sent, size);
    }
    g_assert_cmpuint(sent.size + arrived.size, ==, 0);
    byte_queue_clear(&sent);
    byte_queue_clear(&arrived);
}

static void assert_sound(const Tine__V1__ExecRequest *request)
{
    if (request->request_case != TINE__V1__EXEC_REQUEST__REQUEST_START)
        return;
    for (size_t i = 0; i < request->start->n_command; i++)
        g_assert_true(g_utf8_validate(request->start->command[i], -1, NULL));
    g_autoptr(ProtobufCMessage) copy = message_copy(&request->base);
    g_assert_nonnull(copy);
}

static void test_damage_gives_an_error_or_a_sound_message(void)
{
    for (int round = 0; round < 100000; round++) {
        ByteQueue queue = {0};
        request_put(&queue, round);
        for (int i = 0; i < 2; i++)
            queue.memory[g_test_rand_int_range(0, (int)queue.size)] = g_test_rand_int();

        g_autoptr(ProtobufCMessage) message = NULL;
        g_autoptr(GError) error = NULL;
        bool succeeded = framing_take(&queue, type, 100, &message, &error);
        g_assert_true(succeeded == !error);
        if (message)
            assert_sound((Tine__V1__ExecRequest *)message);
        byte_queue_clear(&queue);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/framing/a-stream-may-be-cut-anywhere", test_a_stream_may_be_cut_anywhere);
    g_test_add_func("/framing/damage-gives-an-error-or-a-sound-message",
                    test_damage_gives_an_error_or_a_sound_message);
    return g_test_run();
}

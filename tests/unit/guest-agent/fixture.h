/* A link to the portable part of the agent, which runs on a thread of the test. The link's loop is
 * the default context, and runs while a test waits. */
#pragma once

#include "engine/link/link.h"

/* There is one agent, for the life of the program. Beyond Ping, files and ports, it serves Replace
 * by sending back all that it receives. */
Link *fixture_link_new(void);

/* The host's end of the socket, which is not to be closed. */
int fixture_socket(void);

#define RUN_UNTIL(condition) \
    while (!(condition)) \
    g_main_context_iteration(NULL, true)

void run_until_idle(void);

/* `REQUEST(STAT, stat, &message)` */
#define REQUEST(KIND, field, message) \
    (&(Agent__Request){PROTOBUF_C_MESSAGE_INIT(&agent__request__descriptor), \
                       .kind_case = AGENT__REQUEST__KIND_##KIND, .field = (message)})
#define EMPTY (&(Agent__Empty)AGENT__EMPTY__INIT)

/* A stream, and all that has come of it. */
typedef struct {
    LinkStream *stream;
    GPtrArray *messages;
    unsigned writable_calls;
    bool closed;
    bool ended;
    GError *error;
} Exchange;

Exchange *exchange_open(Link *link, const Agent__Request *request,
                        const ProtobufCMessageDescriptor *reply_type);
void exchange_free(Exchange *exchange);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Exchange, exchange_free)

/* Waits for the end, and asserts that it is success, or an error with `code` and `text` in it. */
void exchange_expect_success(Exchange *exchange);
void exchange_expect_error(Exchange *exchange, TineError code, const char *text);

/* For streams of Data. */
void exchange_send(Exchange *exchange, const void *bytes, size_t size);
GBytes *exchange_join(Exchange *exchange);

/* Returns once the agent has seen all that was sent before. */
void round_trip(Link *link);

GBytes *random_bytes(size_t size);
ProtobufCBinaryData text_bytes(const char *text);

/* A new folder, which is removed with all in it. */
typedef char Scratch;
Scratch *scratch_new(void);
void scratch_free(Scratch *scratch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scratch, scratch_free)

/* Runs a shell script there, asserts that it succeeds, and returns its output. */
char *scratch_run(const Scratch *scratch, const char *script);
void scratch_expect(const Scratch *scratch, const char *script, const char *output);

/* A vault with one secret, and an interceptor between two socket pairs. The test plays both the
 * guest and the server, with calls that block. */
#pragma once

#include "engine/network/secrets/interceptor.h"
#include "engine/network/secrets/proxy-context.h"

#define HOST "api.example"
#define VALUE "s3cr3t/\"value\"+0123456789"

/* In the text that these functions take, and in what they return, `$` stands for the placeholder.
 */
#define GET "GET / HTTP/1.1\r\nHost: " HOST "\r\n"
#define GET_WITH_SECRET GET "Authorization: Bearer $\r\n\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define EMPTY_OK OK "Content-Length: 0\r\n\r\n"

typedef struct {
    int fd;
    SSL *session;
    const char *placeholder;
} End;

typedef struct {
    char *folder;
    Vault *vault;
    char *placeholder;
    Authority *public_authority; /* which the host trusts */
    uint16_t port;               /* of the next connection */
    bool is_tls_only;            /* likewise */
    SharedEnd *shared_end;
    End guest;
    End server;
} Fixture;

void fixture_add(const char *path, void (*test)(Fixture *fixture, const void *data));

/* Starts a new connection in place of the last. The fixture begins with one to HOST. */
void fixture_connect(Fixture *fixture, const char *host);

/* The uses in the audit record so far, each as "NAME@HOST:PORT ", or "needs:BINDING " if it was
 * refused. */
const char *fixture_uses(void);

/* The guest checks its certificate strictly, with a clock that is a month behind. */
void guest_start_tls(Fixture *fixture, const char *host);

/* Returns whether the engine accepted the certificate. */
bool server_start_tls(Fixture *fixture, Authority *authority, const char *host);

void end_write(End *end, const void *data, size_t size);
void end_say(End *end, const char *text);

/* Exactly `size` bytes, unless the stream ends first. Free with g_free(). */
char *end_read(End *end, size_t size);

/* Up to and with `mark`, or with NULL to the end of the stream. It lasts until the next call. */
const char *end_receive(End *end, const char *mark);

/* The content of a chunked body. It lasts as long. */
const char *end_receive_chunks(End *end);

#define end_receive_head(end) end_receive(end, "\r\n\r\n")
#define assert_hears(end, text) g_assert_cmpstr(end_receive(end, text), ==, text)
#define assert_ends(end) g_assert_cmpstr(end_receive(end, NULL), ==, "")
#define assert_has(text, part) g_assert_cmpstr(strstr(text, part) ? part : text, ==, part)

/* Passes a request that has no body, and returns it as the server gets it. */
const char *fixture_ask(Fixture *fixture, const char *request);

/* The first line and the fields of an HTTP/1 message, which libsoup parses. No I/O. */
#pragma once

#include "engine/network/secrets/http/body.h"

enum {
    HEAD_BYTES_MAX = 64 * 1024,
};

typedef struct {
    SoupHTTPVersion version;
    SoupMessageHeaders *fields;
    /* Of a request. */
    char *method;
    char *target;
    /* Of a response. */
    unsigned status;
    char *reason;
} Head;

void head_clear(Head *head);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Head, head_clear)

/* Whether `wire` begins with the first line of a request. */
ParseStatus head_recognise(const ByteQueue *wire);

/* Takes a whole head from `wire`, in place of what `head` had. */
ParseStatus head_read(Head *head, SoupMessageHeadersType type, ByteQueue *wire);
void head_write(const Head *head, ByteQueue *wire);

/* Whether every mention of a host in the request is of `host`, and there is one. */
bool head_addresses(const Head *request, const char *host);

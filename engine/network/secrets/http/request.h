/* What becomes of a request's head on its way to a host with secrets. No I/O. */
#pragma once

#include "engine/network/secrets/http/head.h"
#include "engine/network/secrets/http/mask.h"

typedef struct {
    const char *name;
    char *placeholder;
    char *value;
    unsigned uses; /* in this request */
} Secret;

typedef enum {
    REWRITING_WITHOUT_SECRET,
    REWRITING_WITH_SECRET,
    REWRITING_EXCESSIVE, /* it has too many placeholders, and must not be sent */
} Rewriting;

/* Puts values in place of placeholders, if the request is for `host`, and asks for a response in
 * which `mask` can find them. It teaches `mask` what to look for. */
Rewriting request_rewrite(Head *request, const char *host, GArray *secrets, Mask *mask);

/* Addresses the request to `authority`, in the form that an HTTP proxy takes. `credentials` may be
 * NULL; with them it must be the last on its connection, and `mask` learns to hide them. Returns
 * why it must not be sent, or NULL. */
const char *request_address_to_proxy(Head *request, const Body *body, const char *authority,
                                     const char *credentials, Mask *mask);

/* Whether this piece of a body has the end of a request line, as a lenient server would read one.
 * `*matched` begins as 0, and carries a partial match to the next piece. */
bool request_line_find(const ByteQueue *piece, size_t *matched);

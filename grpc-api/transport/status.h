/* What gRPC puts in headers, and what it means to us: status codes, status text and timeouts. The
 * one place where TineError and status meet. No I/O. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

typedef enum {
    STATUS_OK = 0,
    STATUS_CANCELLED = 1,
    STATUS_INVALID_ARGUMENT = 3,
    STATUS_DEADLINE_EXCEEDED = 4,
    STATUS_NOT_FOUND = 5,
    STATUS_ALREADY_EXISTS = 6,
    STATUS_PERMISSION_DENIED = 7,
    STATUS_RESOURCE_EXHAUSTED = 8,
    STATUS_FAILED_PRECONDITION = 9,
    STATUS_UNIMPLEMENTED = 12,
    STATUS_INTERNAL = 13,
    STATUS_UNAVAILABLE = 14,
    STATUS_DATA_LOSS = 15,
    STATUS_UNAUTHENTICATED = 16,
} Status;

/* NULL is STATUS_OK. */
Status status_from_error(const GError *error);

/* The reverse: true for STATUS_OK, and otherwise fails with `text`, which may be empty. */
bool status_check(Status status, const char *text, GError **error);

/* To and from the value of grpc-message. The text comes out as valid UTF-8 whatever went in, and
 * is cut to a length that every client accepts. Free the results with g_free(). */
char *status_text_encode(const char *text);
char *status_text_decode(const char *value);

/* To and from the value of grpc-timeout, rounding up. */
char *timeout_encode(uint64_t timeout_ms);
bool timeout_decode(const char *value, uint64_t *timeout_ms);

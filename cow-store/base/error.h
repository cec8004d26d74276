/* The one error domain. A code is the reason that code can test, and becomes a gRPC status; the
 * message is one line that says what failed, on what, and why.
 *
 * NOT_FOUND and EXISTS are about something that a caller named, and callers act on them: they skip
 * a VM that has gone, or choose another name. So no errno ever becomes either. To pass over such an
 * error, test the result of the look-up itself, and not that of a whole operation, in which
 * something else may have been missing. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define TINE_ERROR tine_error_quark()
GQuark tine_error_quark(void);

typedef enum {
    TINE_ERROR_FAILED,      /* none of the others */
    TINE_ERROR_INVALID,     /* the request is wrong, whatever the state */
    TINE_ERROR_NOT_FOUND,   /* what the caller named does not exist */
    TINE_ERROR_EXISTS,      /* the name or address that the caller chose is taken */
    TINE_ERROR_WRONG_STATE, /* something must change first, in a VM or on the host */
    TINE_ERROR_DENIED,      /* not permitted */
    TINE_ERROR_EXHAUSTED,   /* out of space, out of memory or past a limit */
    TINE_ERROR_DAMAGED,     /* stored data is missing or does not match its name */
    TINE_ERROR_UNSUPPORTED, /* a format or request that this version does not know */
    TINE_ERROR_UNAVAILABLE, /* the other side has gone away */
    TINE_ERROR_TIMEOUT,
    TINE_ERROR_CANCELLED,

    /* These stay within a process. To a client they are TINE_ERROR_FAILED. */
    TINE_ERROR_FILE_MISSING, /* ENOENT */
    TINE_ERROR_FILE_EXISTS,  /* EEXIST */
    TINE_ERROR_HOME_IN_USE,  /* by another engine */
} TineError;

/* These fill `error` and return false, so that a failure is one statement. */
bool fail(GError **error, TineError code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Appends ": " and the text of errno, which also chooses the code. */
bool fail_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Puts the context and ": " before an error that is already set. */
bool fail_context(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

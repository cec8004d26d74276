#include "guest-agent/core/failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    /* A long path is cut short, so that the reason after it still fits. */
    REASON_BYTES = 96,
};

/* The analyzer loses sight of va_start() in a file that is compiled twice, as this one is.
 * NOLINTBEGIN(clang-analyzer-valist.Uninitialized) */

bool failure_set(Failure *failure, Agent__Code code, const char *format, ...)
{
    failure->code = code;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    return false;
}

static Agent__Code code_from_errno(int number)
{
    switch (number) {
    case EINVAL:
    case ENAMETOOLONG:
        return AGENT__CODE__CODE_INVALID;
    case ENOENT:
        return AGENT__CODE__CODE_NOT_FOUND;
    case EEXIST:
        return AGENT__CODE__CODE_EXISTS;
    case EBUSY:
    case EISDIR:
    case ELOOP:
    case ENOTDIR:
    case ENOTEMPTY:
        return AGENT__CODE__CODE_WRONG_STATE;
    case EACCES:
    case EPERM:
    case EROFS:
        return AGENT__CODE__CODE_DENIED;
    case EAGAIN:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOSPC:
        return AGENT__CODE__CODE_EXHAUSTED;
    case ECONNREFUSED:
    case ECONNRESET:
    case EPIPE:
        return AGENT__CODE__CODE_UNAVAILABLE;
    case ETIMEDOUT:
        return AGENT__CODE__CODE_TIMEOUT;
    default:
        return AGENT__CODE__CODE_FAILED;
    }
}

bool failure_from_errno(Failure *failure, const char *format, ...)
{
    int number = errno;
    char context[sizeof failure->message - REASON_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    return failure_set(failure, code_from_errno(number), "%s: %s", context,
                       strerrordesc_np(number));
}

/* NOLINTEND(clang-analyzer-valist.Uninitialized) */

void failure_log(const Failure *failure)
{
    dprintf(2, "tine-agent: %s\n", failure->message);
}

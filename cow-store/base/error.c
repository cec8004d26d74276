#include "cow-store/base/error.h"

#include <errno.h>

G_DEFINE_QUARK(tine_error, tine_error)

bool fail(GError **error, TineError code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(TINE_ERROR, code, format, arguments));
    va_end(arguments);
    return false;
}

static TineError code_for_errno(int number)
{
    switch (number) {
    case ENOENT:
        return TINE_ERROR_FILE_MISSING;
    case EEXIST:
        return TINE_ERROR_FILE_EXISTS;
    case EACCES:
    case EPERM:
        return TINE_ERROR_DENIED;
    case ENOSPC:
    case EDQUOT:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
        return TINE_ERROR_EXHAUSTED;
    case ECONNREFUSED:
    case ECONNRESET:
    case EPIPE:
        return TINE_ERROR_UNAVAILABLE;
    case ETIMEDOUT:
        return TINE_ERROR_TIMEOUT;
    default:
        return TINE_ERROR_FAILED;
    }
}

bool fail_errno(GError **error, const char *format, ...)
{
    int number = errno;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *context = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return fail(error, code_for_errno(number), "%s: %s", context, g_strerror(number));
}

bool fail_context(GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *context = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_prefix_error(error, "%s: ", context);
    return false;
}

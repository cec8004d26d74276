/* The versions of QEMU and libvirt that Tine needs. A version is a number as libvirt writes it:
 * 7.2.5 is 7002005. */
#pragma once

#include "cow-store/base/error.h"

/* Free with g_free(). */
char *version_format(unsigned long version);

/* Says which versions the host has and which are the least, or fails with TINE_ERROR_UNSUPPORTED
 * if one is too old. It runs QEMU, and so blocks. Free with g_free(). */
char *versions_check(GError **error);

/* Replaces `*error` if a version that is too old may be its cause. Blocks. */
void versions_explain_failure(GError **error);

/* apt's lists of sources, in both formats, cut down to those that could be Debian's own. */
#pragma once

#include "cow-store/base/error.h"

#define DEBIAN_KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"

/* The component "main" of one suite at one address. */
typedef struct {
    char *uri; /* may hold a password */
    char *suite;
    bool ignore_dates; /* a dated snapshot of the archive, whose release files have expired */
    bool is_guess;     /* the address is where such a suite usually is, and may not have it */
} Source;

/* An empty array of Source, which owns them. */
GPtrArray *sources_new(void);

/* These add to `sources`. They pass over what is disabled or malformed, has no binary "main" for
 * amd64, or names a key that is not Debian's. A "mirror+file:" list is read, and stands for its
 * mirrors. */
void sources_parse_one_line(GPtrArray *sources, const char *text);
void sources_parse_deb822(GPtrArray *sources, const char *text);

/* Adds what a mirror of Debian usually serves of `release`: itself, its updates, and its security
 * fixes. All but the first are guesses. */
void sources_add_mirror(GPtrArray *sources, const char *uri, const char *release);

/* Where `release` and its updates may be found, going by a host's sources. Those that list it
 * come first, and then the mirrors of Debian's other releases, which may have it too.
 * `host_release` is the host's codename, or NULL if it is not Debian; there, "stable" and the like
 * are vendors' suites. The result is empty if nothing is Debian's. */
GPtrArray *sources_for_release(const GPtrArray *listed, const char *release,
                               const char *host_release);

/* A line of sources.list that trusts only Debian's keys. Free with g_free(). */
char *source_format_for_host(const Source *source);

/* The same without credentials, or "" for an address that means nothing inside a guest. */
char *source_format_for_guest(const Source *source);

/* Who may use the view. Its port is open to every user of the host, and to every site in their
 * browsers. No I/O. */
#pragma once

/* Returns what follows "/TOKEN" in `path`, or NULL to refuse the request. `host` and `origin` are
 * its headers, or NULL where it has none. */
const char *access_check(const char *token, const char *path, const char *host, const char *origin);

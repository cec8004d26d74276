/* How apt in a guest reaches the host's mirrors: straight, or through the host's proxy. No I/O. */
#pragma once

#include "cow-store/base/error.h"

typedef struct {
    char *host; /* a name, or an address without brackets */
    int port;
} Endpoint;

typedef struct {
    GArray *endpoints; /* that the guest must be allowed, each once */
    GString *settings; /* an apt.conf for the guest, with no credentials; often empty */
} AptRoute;

/* `uris` are the mirrors', `settings` is what `apt-config dump` prints, and `environment` is the
 * host's. `host_name` is what a guest calls the host's loopback. */
AptRoute *apt_route_new(GStrv uris, const char *settings, GStrv environment, const char *host_name);
void apt_route_free(AptRoute *route);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AptRoute, apt_route_free)

/* A guest's sources name the mirrors as the host does. Where that name would lead the guest
 * nowhere, apt is given a proxy for that one mirror: the host's own, or for a mirror on the host's
 * loopback the mirror itself, since a server must accept a request in a proxy's form. */
#include "images/dockerfile/apt-route.h"

static void endpoint_clear(void *data)
{
    g_free(((Endpoint *)data)->host);
}

static GUri *parse_http(const char *text)
{
    g_autoptr(GUri) uri = text ? g_uri_parse(text, G_URI_FLAGS_PARSE_RELAXED, NULL) : NULL;
    bool is_http =
        uri && g_uri_get_host(uri) && *g_uri_get_host(uri) &&
        (g_str_equal(g_uri_get_scheme(uri), "http") || g_str_equal(g_uri_get_scheme(uri), "https"));
    return is_http ? g_steal_pointer(&uri) : NULL;
}

static int port_of(GUri *uri)
{
    if (g_uri_get_port(uri) > 0)
        return g_uri_get_port(uri);
    return g_str_equal(g_uri_get_scheme(uri), "https") ? 443 : 80;
}

static bool is_loopback(const char *host)
{
    return g_str_equal(host, "localhost") || g_str_equal(host, "::1") ||
           (g_str_has_prefix(host, "127.") && g_hostname_is_ip_address(host));
}

static char *find_setting(const char *settings, const char *scheme, const char *host)
{
    g_autofree char *escaped = host ? g_regex_escape_string(host, -1) : NULL;
    g_autofree char *pattern = g_strdup_printf("^Acquire::%s::Proxy%s%s \"(.*)\";$", scheme,
                                               host ? "::" : "", escaped ?: "");
    g_autoptr(GRegex) regex =
        g_regex_new(pattern, G_REGEX_CASELESS | G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return g_regex_match(regex, settings, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
}

static bool is_exempt(const char *host, const char *no_proxy)
{
    g_auto(GStrv) suffixes = g_strsplit(no_proxy ?: "", ",", -1);
    for (GStrv suffix = suffixes; *suffix; suffix++)
        if (*g_strstrip(*suffix) && g_str_has_suffix(host, *suffix))
            return true;
    return false;
}

/* In apt's order. A value that is no URL, such as DIRECT, means none. */
static GUri *find_proxy(GUri *mirror, const char *settings, GStrv environment)
{
    const char *scheme = g_uri_get_scheme(mirror), *host = g_uri_get_host(mirror);
    g_autofree char *own =
        find_setting(settings, scheme, host) ?: find_setting(settings, "http", host);
    if (own)
        return parse_http(own);
    if (is_exempt(host, g_environ_getenv(environment, "no_proxy")))
        return NULL;
    g_autofree char *general =
        find_setting(settings, scheme, NULL) ?: find_setting(settings, "http", NULL);
    g_autofree char *variable = g_strconcat(scheme, "_proxy", NULL);
    return parse_http(general ?: g_environ_getenv(environment, variable));
}

static void add_endpoint(AptRoute *route, const char *host, int port)
{
    for (unsigned i = 0; i < route->endpoints->len; i++) {
        const Endpoint *known = &g_array_index(route->endpoints, Endpoint, i);
        if (known->port == port && g_str_equal(known->host, host))
            return;
    }
    Endpoint endpoint = {g_strdup(host), port};
    g_array_append_val(route->endpoints, endpoint);
}

static void add_mirror(AptRoute *route, GUri *mirror, GUri *proxy, const char *host_name)
{
    GUri *hop = proxy ?: mirror;
    bool is_local = is_loopback(g_uri_get_host(hop));
    const char *host = is_local ? host_name : g_uri_get_host(hop);
    add_endpoint(route, host, port_of(hop));
    if (!proxy && !is_local)
        return;
    g_autofree char *address = g_uri_join(G_URI_FLAGS_NONE, g_uri_get_scheme(hop), NULL, host,
                                          port_of(hop), "/", NULL, NULL);
    g_autofree char *line =
        g_strdup_printf("Acquire::%s::Proxy::%s \"%s\";\n", g_uri_get_scheme(mirror),
                        g_uri_get_host(mirror), address);
    if (!strstr(route->settings->str, line))
        g_string_append(route->settings, line);
}

AptRoute *apt_route_new(GStrv uris, const char *settings, GStrv environment, const char *host_name)
{
    AptRoute *route = g_new(AptRoute, 1);
    *route = (AptRoute){g_array_new(false, false, sizeof(Endpoint)), g_string_new(NULL)};
    g_array_set_clear_func(route->endpoints, endpoint_clear);
    for (GStrv uri = uris; *uri; uri++) {
        g_autoptr(GUri) mirror = parse_http(*uri);
        g_autoptr(GUri) proxy = mirror ? find_proxy(mirror, settings, environment) : NULL;
        if (mirror)
            add_mirror(route, mirror, proxy, host_name);
    }
    return route;
}

void apt_route_free(AptRoute *route)
{
    g_array_unref(route->endpoints);
    g_string_free(route->settings, true);
    g_free(route);
}

#include "engine/network/rules/upstream.h"

#include "engine/host/io/tcp-socket.h"
#include "engine/network/secrets/interceptor.h"

struct Upstreams {
    Upstream *http; /* either may be NULL */
    Upstream *https;
    GArray *exemptions; /* of Rule, whose name covers its subdomains too */
    bool exempts_all;
};

static void upstream_free(Upstream *upstream)
{
    g_free(upstream->host);
    g_free(upstream->credentials);
    g_free(upstream);
}

static const char *variable_get(GStrv environment, const char *name)
{
    g_autofree char *upper = g_ascii_strup(name, -1);
    return g_environ_getenv(environment, name) ?: g_environ_getenv(environment, upper) ?: "";
}

static Upstream *upstream_parse(GStrv environment, const char *variable, GError **error)
{
    g_autofree char *value = g_strstrip(g_strdup(variable_get(environment, variable)));
    if (!*value)
        return NULL;
    g_autofree char *url = g_strconcat(strstr(value, "://") ? "" : "http://", value, NULL);
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_HAS_PASSWORD, NULL);
    if (!uri || !g_str_equal(g_uri_get_scheme(uri), "http") || !*(g_uri_get_host(uri) ?: "") ||
        strlen(g_uri_get_path(uri)) > 1 || g_uri_get_query(uri) || g_uri_get_fragment(uri)) {
        fail(error, TINE_ERROR_INVALID,
             "guests do not use %s, since it is not of the form http://[USER:PASSWORD@]HOST[:PORT] "
             "with any special characters percent-encoded",
             variable);
        return NULL;
    }
    Upstream *upstream = g_new0(Upstream, 1);
    upstream->host = g_ascii_strdown(g_uri_get_host(uri), -1);
    upstream->port = g_uri_get_port(uri) > 0 ? g_uri_get_port(uri) : HTTP_PORT;
    if (g_uri_get_user(uri)) {
        g_autofree char *pair =
            g_strconcat(g_uri_get_user(uri), ":", g_uri_get_password(uri), NULL);
        upstream->credentials = g_base64_encode((const guchar *)pair, strlen(pair));
    }
    return upstream;
}

/* As other programs do, this passes over an entry that it does not understand. */
static void exemption_add(Upstreams *upstreams, const char *entry)
{
    upstreams->exempts_all |= g_str_equal(entry, "*");
    Rule rule;
    if (rule_parse(entry + strspn(entry, "*."), &rule, NULL) && rule.kind != RULE_PUBLIC)
        g_array_append_val(upstreams->exemptions, rule);
}

Upstreams *upstreams_new(GStrv environment, GError **problem)
{
    Upstreams *upstreams = g_new0(Upstreams, 1);
    upstreams->http = upstream_parse(environment, "http_proxy", problem);
    upstreams->https =
        upstream_parse(environment, "https_proxy", problem && !*problem ? problem : NULL);
    upstreams->exemptions = g_array_new(false, false, sizeof(Rule));
    g_auto(GStrv) entries = g_strsplit_set(variable_get(environment, "no_proxy"), ", \t", -1);
    for (GStrv entry = entries; *entry; entry++)
        exemption_add(upstreams, *entry);
    return upstreams;
}

void upstreams_free(Upstreams *upstreams)
{
    g_clear_pointer(&upstreams->http, upstream_free);
    g_clear_pointer(&upstreams->https, upstream_free);
    g_array_unref(upstreams->exemptions);
    g_free(upstreams);
}

static bool exemption_matches(const Rule *rule, const Target *target)
{
    if (rule->port != 0 && rule->port != target->port)
        return false;
    if (rule->kind == RULE_RANGE)
        return target->address && range_contains(&rule->range, target->address);
    return target->name && host_name_is_in(target->name, rule->name);
}

static bool upstream_is_target(const Upstream *upstream, const Target *target)
{
    Address address;
    return upstream && (g_strcmp0(upstream->host, target->name) == 0 ||
                        (target->address && address_parse(upstream->host, &address) &&
                         IN6_ARE_ADDR_EQUAL(&address, target->address)));
}

static bool is_direct(const Upstreams *upstreams, const Target *target)
{
    for (unsigned i = 0; i < upstreams->exemptions->len; i++)
        if (exemption_matches(&g_array_index(upstreams->exemptions, Rule, i), target))
            return true;
    return upstreams->exempts_all || target->is_own ||
           (target->address && address_find_closed_range(target->address)) ||
           upstream_is_target(upstreams->http, target) ||
           upstream_is_target(upstreams->https, target);
}

const Upstream *upstreams_choose(const Upstreams *upstreams, const Target *target)
{
    if (is_direct(upstreams, target))
        return NULL;
    if (target->port == HTTP_PORT)
        return upstreams->http;
    return target->port == HTTPS_PORT ? upstreams->https : upstreams->https ?: upstreams->http;
}

bool upstreams_serve_name(const Upstreams *upstreams, const char *name)
{
    return upstreams_choose(upstreams, &(Target){.name = name}) != NULL;
}

static char *upstream_describe(const Upstream *upstream)
{
    return upstream ? tcp_endpoint_format(upstream->host, upstream->port) : NULL;
}

char *upstreams_describe(const Upstreams *upstreams)
{
    g_autofree char *http = upstream_describe(upstreams->http);
    g_autofree char *https = upstream_describe(upstreams->https);
    if (g_strcmp0(http, https) == 0)
        return g_steal_pointer(&http);
    return g_strdup_printf("%s for HTTP, and %s for HTTPS", http ?: "no proxy",
                           https ?: "no proxy");
}

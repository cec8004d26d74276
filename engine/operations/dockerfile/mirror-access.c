#include "engine/operations/dockerfile/mirror-access.h"

#include <netdb.h>

#include "engine/network/rules/rule.h"
#include "images/debian/mirrors.h"
#include "images/dockerfile/apt-route.h"

static void add_rule(GPtrArray *rules, const char *host, int port)
{
    g_autofree char *rule = strchr(host, ':') ? g_strdup_printf("[%s]:%d", host, port)
                                              : g_strdup_printf("%s:%d", host, port);
    Rule parsed;
    if (rule_parse(rule, &parsed, NULL) && (parsed.kind == RULE_NAME || parsed.kind == RULE_RANGE))
        g_ptr_array_add(rules, g_steal_pointer(&rule));
}

/* A rule for a name leads to no private address, so each of those gets a rule of its own. */
static void add_endpoint(GPtrArray *rules, const Endpoint *endpoint)
{
    add_rule(rules, endpoint->host, endpoint->port);
    struct addrinfo *found;
    if (g_str_equal(endpoint->host, HOST_NAME) ||
        getaddrinfo(endpoint->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found))
        return;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        Address address;
        if (address_from_socket(each->ai_addr, &address) && address_find_closed_range(&address)) {
            g_autofree char *text = address_format(&address);
            add_rule(rules, text, endpoint->port);
        }
    }
    freeaddrinfo(found);
}

Policy *mirror_access_open(const Record__Policy *asked, char **apt_settings, Task *task,
                           GError **error)
{
    g_autofree char *host_settings = NULL;
    g_auto(GStrv) uris = mirrors_list(&host_settings, task);
    g_auto(GStrv) environment = g_get_environ();
    g_autoptr(AptRoute) route = apt_route_new(uris, host_settings, environment, HOST_NAME);
    g_autoptr(GPtrArray) rules = g_ptr_array_new_with_free_func(g_free);
    for (unsigned i = 0; i < route->endpoints->len; i++)
        add_endpoint(rules, &g_array_index(route->endpoints, Endpoint, i));

    Record__Policy mirrors = RECORD__POLICY__INIT;
    mirrors.allow = (char **)rules->pdata;
    mirrors.n_allow = rules->len;
    *apt_settings = route->settings->len > 0 ? g_strdup(route->settings->str) : NULL;
    return policy_new(&mirrors, NULL, asked, error);
}

#include "images/dockerfile/apt-route.h"

#define PROXY(rest) "Acquire::http::Proxy" rest ";\n"

/* `uris` and `environment` are separated by spaces. */
static void expect_route(const char *uris, const char *settings, const char *environment,
                         const char *endpoints, const char *guest_settings)
{
    g_auto(GStrv) mirrors = g_strsplit(uris, " ", -1);
    g_auto(GStrv) variables = g_strsplit(environment, " ", -1);
    g_autoptr(AptRoute) route = apt_route_new(mirrors, settings, variables, "host.internal");
    g_autoptr(GString) found = g_string_new(NULL);
    for (unsigned i = 0; i < route->endpoints->len; i++) {
        const Endpoint *endpoint = &g_array_index(route->endpoints, Endpoint, i);
        g_string_append_printf(found, "%s%s:%d", i ? " " : "", endpoint->host, endpoint->port);
    }
    g_assert_cmpstr(found->str, ==, endpoints);
    g_assert_cmpstr(route->settings->str, ==, guest_settings);
}

static void test_mirrors_are_opened_on_their_own_ports(void)
{
    expect_route("http://example.com/a http://example.com/b https://ann:word@example.com/c "
                 "http://10.1.2.3:3142/d file:/e",
                 "", "", "example.com:80 example.com:443 10.1.2.3:3142", "");
}

static void test_a_mirror_on_loopback_is_its_own_proxy(void)
{
    expect_route("http://localhost:3142/a http://localhost:3142/b", "", "", "host.internal:3142",
                 PROXY("::localhost \"http://host.internal:3142/\""));
}

static void test_the_hosts_proxy_is_used_without_its_credentials(void)
{
    expect_route("http://example.com/a", PROXY(" \"http://ann:word@127.0.0.1:3128\""),
                 "http_proxy=http://other.example.com", "host.internal:3128",
                 PROXY("::example.com \"http://host.internal:3128/\""));
    expect_route("http://example.com/a", "", "http_proxy=http://[fd00::1]:8080", "fd00::1:8080",
                 PROXY("::example.com \"http://[fd00::1]:8080/\""));
}

static void test_a_mirror_can_be_exempt_from_the_proxy(void)
{
    expect_route("http://a.example.com http://b.example.com",
                 PROXY(" \"http://proxy.example.com\"") PROXY("::a.example.com \"DIRECT\""),
                 "no_proxy=c,b.example.com", "a.example.com:80 b.example.com:80", "");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/apt-route/direct", test_mirrors_are_opened_on_their_own_ports);
    g_test_add_func("/apt-route/loopback", test_a_mirror_on_loopback_is_its_own_proxy);
    g_test_add_func("/apt-route/proxy", test_the_hosts_proxy_is_used_without_its_credentials);
    g_test_add_func("/apt-route/exempt", test_a_mirror_can_be_exempt_from_the_proxy);
    return g_test_run();
}

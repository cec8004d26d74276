/* Which proxy the variables choose. Nothing is sent anywhere. */
#include "engine/network/rules/upstream.h"

#define BOTH "http_proxy=plain.test:1;https_proxy=http://Secure.test:2/"

/* `variables` are joined by semicolons. */
static Upstreams *upstreams_from(const char *variables, GError **problem)
{
    g_auto(GStrv) environment = g_strsplit(variables, ";", -1);
    return upstreams_new(environment, problem);
}

/* The port of the proxy that is chosen, or 0. */
static unsigned choose(const char *variables, const char *name, const char *text, uint16_t port)
{
    g_autoptr(Upstreams) upstreams = upstreams_from(variables, NULL);
    Address address;
    g_assert_true(!text || address_parse(text, &address));
    const Upstream *proxy =
        upstreams_choose(upstreams, &(Target){name, text ? &address : NULL, .port = port});
    return proxy ? proxy->port : 0;
}

static void test_the_port_chooses_the_variable(void)
{
    g_assert_cmpuint(choose(BOTH, "a.test", NULL, 80), ==, 1);
    g_assert_cmpuint(choose(BOTH, "a.test", NULL, 443), ==, 2);
    g_assert_cmpuint(choose(BOTH, NULL, "11.0.0.1", 22), ==, 2);
    g_assert_cmpuint(choose("http_proxy=p.test:1", "a.test", NULL, 8080), ==, 1);
    g_assert_cmpuint(choose("http_proxy=p.test:1", "a.test", NULL, 443), ==, 0);
    g_assert_cmpuint(choose("HTTPS_PROXY= http://[::1]:3 ", "a.test", NULL, 443), ==, 3);
    g_assert_cmpuint(choose("HTTPS_PROXY=p.test:3;https_proxy=", "a.test", NULL, 443), ==, 0);
}

static void test_private_addresses_and_the_proxies_are_reached_directly(void)
{
    g_assert_cmpuint(choose(BOTH, "a.test", "10.1.2.3", 443), ==, 0);
    g_assert_cmpuint(choose(BOTH, NULL, "::1", 443), ==, 0);
    g_assert_cmpuint(choose(BOTH, "secure.test", "11.0.0.1", 2), ==, 0);
    g_assert_cmpuint(choose("http_proxy=11.0.0.9:1", NULL, "11.0.0.9", 1), ==, 0);
}

static void test_no_proxy_is_read_as_people_write_it(void)
{
    const char *variables = BOTH ";NO_PROXY=localhost, A.test,.b.test *.c.test,,d.test:80,"
                                 "11.0.0.0/24,[2a00::1],<local>";
    static const char *const direct[] = {"a.test", "x.a.test", "b.test", "x.b.test", "x.c.test"};
    for (size_t i = 0; i < G_N_ELEMENTS(direct); i++)
        g_assert_cmpuint(choose(variables, direct[i], NULL, 443), ==, 0);
    g_assert_cmpuint(choose(variables, "xa.test", NULL, 443), ==, 2);
    g_assert_cmpuint(choose(variables, "d.test", NULL, 80), ==, 0);
    g_assert_cmpuint(choose(variables, "d.test", NULL, 443), ==, 2);
    g_assert_cmpuint(choose(variables, "e.test", "11.0.0.7", 443), ==, 0);
    g_assert_cmpuint(choose(variables, NULL, "11.0.1.7", 443), ==, 2);
    g_assert_cmpuint(choose(variables, NULL, "2a00::1", 443), ==, 0);
    g_assert_cmpuint(choose(BOTH ";no_proxy=*", "a.test", NULL, 443), ==, 0);
}

static void test_credentials_are_decoded_and_never_shown(void)
{
    g_autoptr(Upstreams) upstreams = upstreams_from("http_proxy=http://me:p%40ss@p.test:1", NULL);
    const Upstream *proxy = upstreams_choose(upstreams, &(Target){"a.test", .port = 80});
    g_assert_cmpstr(proxy->credentials, ==, "bWU6cEBzcw==");
    g_autofree char *text = upstreams_describe(upstreams);
    g_assert_cmpstr(text, ==, "p.test:1 for HTTP, and no proxy for HTTPS");

    static const char *const unusable[] = {
        "https_proxy=socks5://me:hush@p.test:1", "https_proxy=http://me:hush/x@p.test:1",
        "https_proxy=http://me:12#hush@p.test:1", "https_proxy=http://"};
    for (size_t i = 0; i < G_N_ELEMENTS(unusable); i++) {
        g_autoptr(GError) problem = NULL;
        g_autoptr(Upstreams) none = upstreams_from(unusable[i], &problem);
        g_assert_null(upstreams_describe(none));
        g_assert_nonnull(strstr(problem->message, "https_proxy"));
        g_assert_null(strstr(problem->message, "hush"));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/upstream/ports", test_the_port_chooses_the_variable);
    g_test_add_func("/upstream/direct",
                    test_private_addresses_and_the_proxies_are_reached_directly);
    g_test_add_func("/upstream/no-proxy", test_no_proxy_is_read_as_people_write_it);
    g_test_add_func("/upstream/credentials", test_credentials_are_decoded_and_never_shown);
    return g_test_run();
}

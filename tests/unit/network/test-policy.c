/* The policy function alone. Nothing is sent anywhere. */
#include "engine/network/rules/verdict.h"
#include "tests/unit/network/fixture.h"

static const char *const closed_addresses[] = {
    "0.1.2.3",     "10.1.2.3",         "100.64.0.1",  "100.127.255.255",  "127.0.0.1",
    "127.9.9.9",   "169.254.7.7",      "172.16.0.1",  "172.31.255.255",   "192.0.0.1",
    "192.168.1.1", "198.19.0.1",       "240.0.0.1",   "::ffff:10.1.2.3",  "::10.1.2.3",
    "::1",         "64:ff9b::a01:203", "2001::1",     "2002:a01:203::",   "fd00::1",
    "fe80::1",     "fec0::1",          "2001:db8::1", "::ffff:127.0.0.1", "10.0.2.2",
};

/* "+RULE" if it is allowed, and "-RULE" if not. Valid until the next call. */
static const char *verdict_show(Verdict verdict)
{
    static char text[sizeof verdict.rule + 1];
    g_snprintf(text, sizeof text, "%c%s", verdict.allowed ? '+' : '-', verdict.rule);
    return text;
}

static const char *look_up(const char *rules, const char *name)
{
    g_autoptr(Policy) policy = policy_from(rules, NULL);
    return verdict_show(policy_judge_lookup(policy, name));
}

/* On port 443. An address that begins with "=" is the host's own. */
static const char *judge(const char *rules, const char *name, const char *text)
{
    g_autoptr(Policy) policy = policy_from(rules, NULL);
    Address address;
    bool is_own = text && text[0] == '=';
    g_assert_true(!text || address_parse(text + is_own, &address));
    const Target target = {name, text ? &address : NULL, is_own, .port = 443};
    return verdict_show(policy_judge_connection(policy, &target));
}

static void test_rules_have_one_spelling(void)
{
    static const char *const cases[][2] = {
        {"Example.COM.", "example.com"},
        {"*.Example.com.:0443", "*.example.com:443"},
        {"PUBLIC:80", "public:80"},
        {"10.0.0.1/32", "10.0.0.1"},
        {"10.0.0.0/8:22", "10.0.0.0/8:22"},
        {"::ffff:10.0.0.0/104", "10.0.0.0/8"},
        {"[FD00:0::1]", "fd00::1"},
        {"[fd00::/8]:53", "[fd00::/8]:53"},
        {"Key@API.example.com.:443", "Key@api.example.com:443"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *both = g_strjoin(" ", cases[i][0], cases[i][1], NULL);
        g_autoptr(Policy) policy = policy_from(both, NULL);
        const Record__Policy *record = policy_record(policy);
        g_assert_cmpuint(record->n_allow + record->n_secrets, ==, 1);
        g_assert_cmpstr(record->n_allow ? record->allow[0] : record->secrets[0], ==, cases[i][1]);
    }
}

static void test_a_bad_rule_says_what_is_wrong(void)
{
    static const char *const cases[][2] = {
        {"https://example.com:8443/a", "not a URL, as in example.com:8443"},
        {"example.com/a", "without a path"},
        {"example.com:0", "from 1 to 65535"},
        {"example.com:https", "from 1 to 65535"},
        {"example.com:", "from 1 to 65535"},
        {"*", "'public'"},
        {"a*.example.com", "a wildcard looks like"},
        {"10.1.2.3/8", "as in 10.0.0.0/8"},
        {"10.0.0.0/33", "/0 to /32"},
        {"10.0.0/8", "a range looks like"},
        {"1.2.3.256", "not a name"},
        {"a..b", "not a name"},
        {":80", "not a name"},
        {"[]", "not a name"},
        {"a\nb", "'a\\nb'"},
        {"b\303\274cher.example", "xn--"},
        {"KEY@*.example.com", "one exact name"},
        {"KEY@public", "one exact name"},
        {"KEY@10.0.0.0/8", "one exact name"},
        {"1KEY@example.com", "not a valid secret"},
        {"localhost:5432", "never match: in a guest, that name is the guest itself"},
        {"*.localhost", "never match"},
        {"KEY@localhost", HOST_NAME},
        {"*.tine.internal", "never match"},
        {"db.tine.internal", "never match"},
        {"*.10.in-addr.arpa", "a rule for its address"},
        {"0.0.0.0", "'public'"},
        {"[::]:80", "'public'"},
        {"224.0.0.251", "multicast"},
        {"224.0.0.0/3", "multicast"},
        {"ff02::/16", "multicast"},
        {"255.255.255.255", "broadcast"},
        {"10.0.2.2:5432", HOST_NAME},
        {"198.18.0.1", "allow the name"},
        {"28.198.0.0/16", "allow the name"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(policy_from(cases[i][0], &error));
        g_assert_error(error, TINE_ERROR, TINE_ERROR_INVALID);
        g_assert_cmpstr(strstr(error->message, cases[i][1]) ? cases[i][1] : error->message, ==,
                        cases[i][1]);
    }
}

static void test_only_allowed_names_are_looked_up(void)
{
    g_assert_cmpstr(look_up("", "a.test"), ==, "-a.test");
    g_assert_cmpstr(look_up("a.test:22", "a.test"), ==, "+a.test:22");
    g_assert_cmpstr(look_up("a.test", "b.a.test"), ==, "-b.a.test");
    g_assert_cmpstr(look_up("*.a.test", "c.b.a.test"), ==, "+*.a.test");
    g_assert_cmpstr(look_up("*.a.test", "a.test"), ==, "-a.test");
    g_assert_cmpstr(look_up("*.a.test", "ba.test"), ==, "-ba.test");
    g_assert_cmpstr(look_up("*.a.test", "b\\.a.test"), ==, "-");
    g_assert_cmpstr(look_up("0.0.0.0/0 10.0.0.0/8 KEY@a.test", "a.test"), ==, "-a.test");
    g_assert_cmpstr(look_up("public", "a.test"), ==, "+public");
    g_assert_cmpstr(look_up("public", "2130706433"), ==, "-");
    g_assert_cmpstr(look_up("a.test", "public"), ==, "-");
    g_assert_cmpstr(look_up("public *.internal 0.0.0.0/0", HOST_NAME), ==, "-" HOST_NAME);
}

static void test_a_connection_needs_its_name_or_address_and_its_port(void)
{
    g_assert_cmpstr(judge("a.test", "a.test", "11.0.0.1"), ==, "+a.test");
    g_assert_cmpstr(judge("a.test:80", "a.test", NULL), ==, "-a.test:443");
    g_assert_cmpstr(judge("a.test", NULL, "11.0.0.1"), ==, "-11.0.0.1:443");
    g_assert_cmpstr(judge("11.0.0.0/31:443", NULL, "11.0.0.1"), ==, "+11.0.0.0/31:443");
    g_assert_cmpstr(judge("11.0.0.0/31 ::/0", NULL, "11.0.0.2"), ==, "-11.0.0.2:443");
    g_assert_cmpstr(judge("public", NULL, "172.32.0.1"), ==, "+public");
    g_assert_cmpstr(judge("public", "a.test", "2a00::1"), ==, "+public");
    g_assert_cmpstr(judge("public", "a.test", "64:ff9b::b00:1"), ==, "+public");
    g_assert_cmpstr(judge("a.test " HOST_NAME ":80", "a.test", "::1"), ==, "-" HOST_NAME ":443");
    g_assert_cmpstr(judge("a.test 10.0.0.0/8", "a.test", "10.1.2.3"), ==, "+a.test");
    g_assert_cmpstr(judge("10.0.0.0/8", "a.test", "10.1.2.3"), ==, "-a.test:443");
}

static void test_closed_addresses_open_only_to_the_rule_that_is_suggested(void)
{
    const char *wide = "public a.test 0.0.0.0/0 0.0.0.0/1 128.0.0.0/1 10.0.0.0/7 ::/0";
    for (size_t i = 0; i < G_N_ELEMENTS(closed_addresses); i++) {
        g_assert_true(judge(wide, NULL, closed_addresses[i])[0] == '-');
        const char *denial = judge(wide, "a.test", closed_addresses[i]);
        g_assert_true(denial[0] == '-');
        g_autofree char *opened = g_strconcat("a.test ", denial + 1, NULL);
        g_assert_cmpstr(judge(opened, "a.test", closed_addresses[i]), ==, "+a.test");
    }
    g_assert_cmpstr(judge("public 11.0.0.0/8", NULL, "=11.0.0.1"), ==, "-11.0.0.1:443");
    g_assert_cmpstr(judge("a.test", "a.test", "=2a00::1"), ==, "-[2a00::1]:443");
    g_assert_cmpstr(judge("11.0.0.1", NULL, "=11.0.0.1"), ==, "+11.0.0.1");
}

static void test_no_rule_opens_what_is_not_one_host(void)
{
    static const char *const addresses[] = {"0.0.0.0", "224.0.0.1", "255.255.255.255",
                                            "::", "ff02::1"};
    for (size_t i = 0; i < G_N_ELEMENTS(addresses); i++) {
        Record__Policy stored = RECORD__POLICY__INIT;
        stored.allow = (char *[]){"a.test", (char *)addresses[i]};
        stored.n_allow = 2;
        g_autoptr(Policy) policy = policy_new(&stored, NULL, NULL, NULL);
        Address address;
        g_assert_true(address_parse(addresses[i], &address));
        const Target target = {"a.test", &address, .port = 443};
        g_assert_cmpstr(verdict_show(policy_judge_connection(policy, &target)), ==, "-");
    }
}

static void test_a_stored_rule_that_can_never_match_loads_and_can_be_revoked(void)
{
    Record__Policy stored = RECORD__POLICY__INIT;
    stored.allow = (char *[]){"localhost", "10.0.2.2"};
    stored.n_allow = 2;
    g_autoptr(Policy) policy = policy_new(&stored, (const char *[]){"localhost", NULL}, NULL, NULL);
    g_assert_cmpstrv(policy_record(policy)->allow, ((const char *[]){"10.0.2.2", NULL}));
}

static void test_public_does_not_send_the_proxy_to_a_local_name(void)
{
    g_autoptr(Policy) policy = policy_from("public git.corp", NULL);
    static const char *const cases[][2] = {
        {"a.test", "+public"},
        {"intranet", "-intranet:443"},
        {"a.localhost", "-a.localhost:443"},
        {"db.example.internal", "-db.example.internal:443"},
        {"git.corp", "+git.corp"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const Target target = {cases[i][0], .port = 443, .proxy_resolves = true};
        g_assert_cmpstr(verdict_show(policy_judge_connection(policy, &target)), ==, cases[i][1]);
    }
}

static void secrets_expect(const Policy *policy, const Target *target, const char *expected)
{
    g_auto(GStrv) names = policy_find_secrets(policy, target);
    g_autofree char *found = g_strjoinv(" ", names);
    g_assert_cmpstr(found, ==, expected);
}

static void test_a_secret_goes_to_what_the_guest_asked_for(void)
{
    g_autoptr(Policy) policy = policy_from("A@a.test A@a.test:443 B@a.test:80 C@11.0.0.1", NULL);
    const Address address = address_from_v4(0x0b000001);
    secrets_expect(policy, &(Target){"a.test", &address, .port = 443}, "A");
    secrets_expect(policy, &(Target){"a.test", &address, .port = 80}, "A B");
    secrets_expect(policy, &(Target){"b.a.test", &address, .port = 80}, "");
    secrets_expect(policy, &(Target){NULL, &address, .port = 80}, "C");
    g_assert_cmpstrv(policy_secret_names(policy), ((const char *[]){"A", "B", "C", NULL}));
}

static void test_only_a_named_port_other_than_443_goes_without_tls(void)
{
    g_autoptr(Policy) policy = policy_from("A@a.test B@a.test:443 C@a.test:80 D@b.test:80", NULL);
    g_auto(GStrv) on_80 = policy_find_secrets_without_tls(policy, &(Target){"a.test", .port = 80});
    g_auto(GStrv) on_443 =
        policy_find_secrets_without_tls(policy, &(Target){"a.test", .port = 443});
    g_assert_cmpstrv(on_80, ((const char *[]){"C", NULL}));
    g_assert_null(on_443[0]);
}

static void test_revoking_takes_any_spelling_of_what_is_there(void)
{
    g_autoptr(Policy) base = policy_from("a.test b.test A@a.test A@b.test B@a.test B@b.test", NULL);
    Record__Policy record = *policy_record(base);
    record.pcap = true;
    const char *revoke[] = {"A.TEST.", "A", "B@B.test", "pcap", NULL};
    g_autoptr(Policy) policy = policy_new(&record, revoke, NULL, NULL);
    g_assert_cmpstrv(policy_record(policy)->allow, ((const char *[]){"b.test", NULL}));
    g_assert_cmpstrv(policy_record(policy)->secrets, ((const char *[]){"B@a.test", NULL}));
    g_assert_false(policy_record(policy)->pcap);

    g_autoptr(GError) error = NULL;
    g_assert_null(policy_new(&record, (const char *[]){"a.test:80", NULL}, NULL, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_NOT_FOUND);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/policy/spelling", test_rules_have_one_spelling);
    g_test_add_func("/policy/errors", test_a_bad_rule_says_what_is_wrong);
    g_test_add_func("/policy/lookups", test_only_allowed_names_are_looked_up);
    g_test_add_func("/policy/connections",
                    test_a_connection_needs_its_name_or_address_and_its_port);
    g_test_add_func("/policy/closed",
                    test_closed_addresses_open_only_to_the_rule_that_is_suggested);
    g_test_add_func("/policy/not-unicast", test_no_rule_opens_what_is_not_one_host);
    g_test_add_func("/policy/stored",
                    test_a_stored_rule_that_can_never_match_loads_and_can_be_revoked);
    g_test_add_func("/policy/proxy", test_public_does_not_send_the_proxy_to_a_local_name);
    g_test_add_func("/policy/secrets", test_a_secret_goes_to_what_the_guest_asked_for);
    g_test_add_func("/policy/revoke", test_revoking_takes_any_spelling_of_what_is_there);
    g_test_add_func("/policy/without-tls", test_only_a_named_port_other_than_443_goes_without_tls);
    return g_test_run();
}

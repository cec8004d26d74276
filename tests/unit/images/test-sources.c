#include "images/debian/sources.h"
#include "tests/unit/images/fixture.h"

#define LINE(rest) "deb [signed-by=" DEBIAN_KEYRING "] " rest " main\n"

static void assert_parses(void (*parse)(GPtrArray *, const char *), const char *text,
                          const char *expected)
{
    g_autoptr(GPtrArray) sources = sources_new();
    parse(sources, text);
    g_autoptr(GString) found = g_string_new(NULL);
    for (guint i = 0; i < sources->len; i++) {
        const Source *source = sources->pdata[i];
        g_string_append_printf(found, "%s %s%s\n", source->uri, source->suite,
                               source->ignore_dates ? " undated" : "");
    }
    g_assert_cmpstr(found->str, ==, expected);
}

static void test_one_line_keeps_what_could_be_debian(void)
{
    assert_parses(sources_parse_one_line,
                  "deb http://a.test/debian bookworm contrib main # note\n"
                  "\tdeb [ arch=i386,amd64 check-valid-until=no ] http://b.test sid main\r\n"
                  "deb [signed-by=" DEBIAN_KEYRING "] http://c.test stable main\n"
                  "# deb http://commented.test bookworm main\n"
                  "deb-src http://source.test bookworm main\n"
                  "deb http://contrib.test bookworm contrib # main\n"
                  "deb [arch=arm64] http://arm.test bookworm main\n"
                  "deb [signed-by=/etc/apt/keyrings/vendor.gpg] http://vendor.test bookworm main\n"
                  "deb cdrom:[Debian]/ bookworm main\n"
                  "deb http://flat.test ./\n"
                  "deb [ \xff unclosed\ndeb\ndeb http://last.test bookworm main",
                  "http://a.test/debian bookworm\n"
                  "http://b.test sid undated\n"
                  "http://c.test stable\n"
                  "http://last.test bookworm\n");
}

static void test_deb822_keeps_what_could_be_debian(void)
{
    assert_parses(
        sources_parse_deb822,
        " stray continuation\nno colon\n\n"
        "Types: deb-src deb\n# URIs: http://commented.test\n"
        "uris: http://a.test\n http://b.test\r\n"
        "Suites: bookworm bookworm-updates\nComponents: main\n \n"
        "Enabled: no\nTypes: deb\nURIs: http://off.test\nSuites: sid\nComponents: main\n\n"
        "Types: deb\nURIs: http://vendor.test\nSuites: sid\nComponents: main\n"
        "Signed-By:\n -----BEGIN PGP PUBLIC KEY BLOCK-----\n .\n abc\n\n"
        "Types: deb\nURIs: http://last.test\nSuites: sid\nComponents: main",
        "http://a.test bookworm\nhttp://a.test bookworm-updates\n"
        "http://b.test bookworm\nhttp://b.test bookworm-updates\n"
        "http://last.test sid\n");
}

static void test_mirror_list_stands_for_its_mirrors(void)
{
    g_autoptr(Scratch) scratch = scratch_new();
    scratch_write_text(scratch, "list", "# note\nhttp://a.test\tpriority:1\n\nhttp://b.test\n");
    g_autofree char *text = g_strdup_printf("deb mirror+file://%s/list sid main", scratch);
    assert_parses(sources_parse_one_line, text, "http://a.test sid\nhttp://b.test sid\n");
}

static void test_guest_gets_no_password_or_host_path(void)
{
    const struct {
        char *uri;
        const char *host;
        const char *guest;
    } cases[] = {
        {"https://me:p@ss@a.test/x@y", LINE("https://me:p@ss@a.test/x@y sid"),
         LINE("https://a.test/x@y sid")},
        {"http://a.test:81/d", LINE("http://a.test:81/d sid"), LINE("http://a.test:81/d sid")},
        {"file:/srv/debian", LINE("copy:/srv/debian sid"), ""},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const Source source = {.uri = cases[i].uri, .suite = "sid"};
        g_autofree char *host = source_format_for_host(&source);
        g_autofree char *guest = source_format_for_guest(&source);
        g_assert_cmpstr(host, ==, cases[i].host);
        g_assert_cmpstr(guest, ==, cases[i].guest);
    }
}

/* Each as "URI SUITE", with a question mark after a guess. */
static void assert_bookworm_is_sought(const char *text, const char *host_release,
                                      const char *expected)
{
    g_autoptr(GPtrArray) listed = sources_new();
    sources_parse_one_line(listed, text);
    g_autoptr(GPtrArray) sources = sources_for_release(listed, "bookworm", host_release);
    g_autoptr(GString) found = g_string_new(NULL);
    for (guint i = 0; i < sources->len; i++) {
        const Source *source = sources->pdata[i];
        g_string_append_printf(found, "%s %s%s\n", source->uri, source->suite,
                               source->is_guess ? "?" : "");
    }
    g_assert_cmpstr(found->str, ==, expected);
}

static void test_the_guests_release_does_not_follow_the_hosts(void)
{
    assert_bookworm_is_sought("deb file:/debian/ trixie main\ndeb file:/fixes trixie-security main",
                              "trixie",
                              "file:/debian/ bookworm\n"
                              "file:/debian/ bookworm-updates?\n"
                              "file:/debian-security bookworm-security?\n"
                              "file:/debian/ bookworm-security?\n"
                              "file:/fixes bookworm-security\n");
    assert_bookworm_is_sought("deb file:/new trixie main\ndeb file:/old bookworm main", "trixie",
                              "file:/old bookworm\n"
                              "file:/new bookworm\n"
                              "file:/new bookworm-updates?\n"
                              "file:/new-security bookworm-security?\n"
                              "file:/new bookworm-security?\n");
    assert_bookworm_is_sought("deb file:/ubuntu noble main\ndeb file:/vendor stable main", NULL,
                              "");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/sources/one-line-keeps-what-could-be-debian",
                    test_one_line_keeps_what_could_be_debian);
    g_test_add_func("/sources/deb822-keeps-what-could-be-debian",
                    test_deb822_keeps_what_could_be_debian);
    g_test_add_func("/sources/mirror-list-stands-for-its-mirrors",
                    test_mirror_list_stands_for_its_mirrors);
    g_test_add_func("/sources/guest-gets-no-password-or-host-path",
                    test_guest_gets_no_password_or_host_path);
    g_test_add_func("/sources/release", test_the_guests_release_does_not_follow_the_hosts);
    return g_test_run();
}

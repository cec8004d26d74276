#include "engine/operations/browser/tabs.h"

#define TARGET(type, id, url, title) \
    "{\"type\": \"" type "\", \"id\": \"" id "\", \"url\": \"" url "\", \"title\": \"" title "\"}"
#define BLANK(id) TARGET("page", id, "about:blank", "about:blank")
#define CART TARGET("page", "C", "http://shop.example/cart", "Tom &amp;amp; &lt;Jerry&gt;")
#define SHOP TARGET("page", "S", "http://shop.example/", "Shop C")

/* The id of the choice, or the error's text. */
static void expect_choice(const char *list, const char *selector, const char *expected)
{
    g_autofree char *text = g_strdup(list);
    json_auto_t *targets = guest_json_parse(text, strlen(text), NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) tabs = tabs_read(targets, &error);
    const Tab *tab = tabs ? tabs_choose(tabs, selector, &error) : NULL;
    g_assert_cmpstr(tab ? tab->id : error->message, ==, expected);
}

static void test_the_newest_page_with_something_in_it_is_chosen(void)
{
    expect_choice("[" BLANK("B") "," SHOP "," CART "]", "", "S");
    expect_choice("[" BLANK("B") "," BLANK("A") "]", "", "B");
    expect_choice("[" TARGET("page", "F", "about:blank", "Filled") "," SHOP "]", "", "F");
    expect_choice("[" TARGET("page", "N", "chrome://newtab/", "New Tab") "," SHOP "]", "", "S");
}

static void test_other_targets_are_passed_over(void)
{
    expect_choice("[1, null, {}," TARGET("service_worker", "W", "http://shop.example/w.js", "") "]",
                  "", "its browser has no page open");
    expect_choice("[" TARGET("page", "D", "devtools://devtools/", "") "," BLANK("B") "]", "", "B");
    expect_choice("{}", "", "what answers on its port 9222 is no browser");
}

static void test_a_selector_names_an_id_an_address_or_a_title(void)
{
    const char *list = "[" SHOP "," CART "]";
    expect_choice(list, "C", "C");
    expect_choice(list, "shop.example", "S");
    expect_choice(list, "/cart", "C");
    expect_choice(list, "Tom &amp; <Jerry>", "C");
    expect_choice(list, "a\nb", "no page has 'a\\nb' in its address or title");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/tabs/the-newest-page-with-something-in-it-is-chosen",
                    test_the_newest_page_with_something_in_it_is_chosen);
    g_test_add_func("/tabs/other-targets-are-passed-over", test_other_targets_are_passed_over);
    g_test_add_func("/tabs/a-selector-names-an-id-an-address-or-a-title",
                    test_a_selector_names_an_id_an_address_or_a_title);
    return g_test_run();
}

#include "engine/operations/browser/json.h"

static json_t *parse(const char *text)
{
    /* No NUL follows, so that reading past the end is caught. */
    g_autofree char *copy = g_memdup2(text, strlen(text));
    g_autoptr(GError) error = NULL;
    json_t *node = guest_json_parse(copy, strlen(text), &error);
    g_assert_true(!node != !error);
    return node;
}

static void test_what_is_missing_or_mistyped_reads_as_nothing(void)
{
    json_auto_t *node =
        parse("{\"a\": {\"text\": \"aGk=\", \"half\": 1.5, \"low\": -3, \"high\": 1e300},"
              " \"list\": [1], \"none\": null}");

    g_assert_cmpstr(guest_json_string(node, "a.text"), ==, "aGk=");
    g_assert_cmpint(guest_json_count(node, "a.half"), ==, 2);
    g_assert_cmpint(guest_json_count(node, "a.high"), ==, INT32_MAX);
    g_autoptr(GBytes) bytes = guest_json_bytes(node, "a.text");
    g_assert_cmpmem(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), "hi", 2);
    const char *paths[] = {"a", "a.low", "a.text.more", "b", "b.c", "list", "list.0", "none"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        g_assert_cmpstr(guest_json_string(node, paths[i]), ==, "");
        g_assert_cmpint(guest_json_count(node, paths[i]), ==, 0);
    }
    g_assert_cmpint(guest_json_count(node, "a.text"), ==, 0);
    g_assert_cmpstr(guest_json_string(NULL, "a"), ==, "");
}

static void test_half_a_surrogate_pair_is_replaced(void)
{
    json_auto_t *node =
        parse("{\"a\": \"\\ud83d\\ude00 \\ud800\\u0041 \\udc00\\ud800 \\\\ud800 \\udbff\"}");

    g_assert_cmpstr(guest_json_string(node, "a"), ==, "😀 \ufffdA \ufffd\ufffd \\ud800 \ufffd");
}

static void test_only_plain_json_is_accepted(void)
{
    const char *texts[] = {"",
                           " ",
                           "{",
                           "]",
                           "\"open",
                           "[\"\\",
                           "[\"\\u12\"]",
                           "['a']",
                           "/* \" */ 1",
                           "[\"\\101\"]",
                           "[\"\xff\"]",
                           "var a = 1;",
                           "[nul]",
                           "[1e999]",
                           "{\"\\u0000\": 1}",
                           "[\"\\ud8zz\"]"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_assert_null(parse(texts[i]));
}

static void test_odd_but_valid_json_is_read(void)
{
    json_auto_t *node =
        parse(" {\"\": [], \"nul\": \"x\\u0000y\", \"a\": 1, \"a\": 2E+1,\n"
              " \"b\": [-0, -0.0e-0, 1e-999, 99999999999999999999, true, false, null]} ");

    g_assert_cmpint(guest_json_count(node, "a"), ==, 20);
    g_assert_cmpstr(guest_json_string(node, "nul"), ==, "x");
}

static char *repeat(const char *before, const char *piece, unsigned count, const char *after)
{
    GString *text = g_string_new(before);
    while (count--)
        g_string_append(text, piece);
    return g_string_free(g_string_append(text, after), false);
}

static void test_depth_and_values_are_bounded_outside_strings(void)
{
    g_autofree char *closing = repeat("", "]", 33, "");
    g_autofree char *deep = repeat("", "[", 33, closing);
    g_autofree char *wide = repeat("[", "0,", 100 * 1000, "0]");
    g_autofree char *quoted = repeat("[\"", "[{,\\\"", 100 * 1000, "\"]");

    g_assert_null(parse(deep));
    g_assert_null(parse(wide));
    g_autofree char *after_backslash = repeat("[\"\\\\\",", "0,", 100 * 1000, "0]");
    g_assert_null(parse(after_backslash));
    deep[strlen(deep) - 1] = '\0';
    json_auto_t *deepest = parse(deep + 1);
    g_assert_nonnull(deepest);
    json_auto_t *node = parse(quoted);
    g_assert_nonnull(node);
}

static void test_a_label_is_cut_between_characters(void)
{
    g_autofree char *text = repeat("{\"a\": \"", "€", 1000, "\"}");
    json_auto_t *node = parse(text);

    g_autofree char *label = guest_json_label(node, "a");

    g_autofree char *expected = repeat("", "€", 2048 / 3, "");
    g_assert_cmpstr(label, ==, expected);
}

/* A warning or a failed assertion in the parser would end the test. */
static void test_any_mix_of_tokens_is_survived(void)
{
    const char *tokens[] = {"{",     "}",       "[",       "]",       ":",
                            ",",     "\"",      "\"a\"",   "\"\"",    "\\",
                            "-",     "1",       "0",       ".",       "e",
                            "E",     "+",       "null",    " ",       "\n",
                            "false", "\\ud800", "\\udc00", "\\u0000", "99999999999999999999"};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    unsigned accepted = 0;
    for (int round = 0; round < 200 * 1000; round++) {
        g_autoptr(GString) text = g_string_new(round % 2 ? "{\"a\":" : "");
        for (int count = g_rand_int_range(random, 1, 8); count > 0; count--)
            g_string_append(text, tokens[g_rand_int_range(random, 0, G_N_ELEMENTS(tokens))]);
        json_auto_t *node = parse(g_string_append(text, round % 2 ? "}" : "")->str);
        g_autofree char *label = guest_json_label(node, "a");
        g_assert_true(g_utf8_validate(label, -1, NULL));
        g_assert_cmpint(guest_json_count(node, "a"), >=, 0);
        accepted += node != NULL;
    }
    g_assert_cmpuint(accepted, >, 1000);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/json/what-is-missing-or-mistyped-reads-as-nothing",
                    test_what_is_missing_or_mistyped_reads_as_nothing);
    g_test_add_func("/json/half-a-surrogate-pair-is-replaced",
                    test_half_a_surrogate_pair_is_replaced);
    g_test_add_func("/json/only-plain-json-is-accepted", test_only_plain_json_is_accepted);
    g_test_add_func("/json/depth-and-values-are-bounded-outside-strings",
                    test_depth_and_values_are_bounded_outside_strings);
    g_test_add_func("/json/a-label-is-cut-between-characters",
                    test_a_label_is_cut_between_characters);
    g_test_add_func("/json/any-mix-of-tokens-is-survived", test_any_mix_of_tokens_is_survived);
    g_test_add_func("/json/odd-but-valid-json-is-read", test_odd_but_valid_json_is_read);
    return g_test_run();
}

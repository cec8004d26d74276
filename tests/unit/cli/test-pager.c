#include <string.h>

#include "grpc-api/clients/mcp/tools/pager.h"

static void test_no_cut_falls_inside_a_character(void)
{
    g_autoptr(Pager) pager = pager_new(100);
    g_auto(GStrv) parts = pager_cut(pager, "€1€2€3", strlen("€1€2€3"), 10);
    g_assert_cmpstr(parts[0], ==, "€1");
    g_assert_cmpstr(parts[1], ==,
                    "[3 bytes are cut here: call read_output with id 1 and offset 4]");
    g_assert_cmpstr(parts[2], ==, "2€3");

    g_auto(GStrv) rest = pager_read(pager, 1, 5, NULL);
    g_assert_cmpstrv(rest, ((const char *[]){"€2€3", NULL}));
    g_assert_null(pager_read(pager, 1, strlen("€1€2€3"), NULL));
}

static void test_the_oldest_texts_make_room(void)
{
    g_autoptr(Pager) pager = pager_new(10);
    g_strfreev(pager_cut(pager, "first", 5, 2));
    g_strfreev(pager_cut(pager, "fits", 4, 4));
    g_strfreev(pager_cut(pager, "later", 5, 2));
    g_strfreev(pager_cut(pager, "last", 4, 2));

    g_auto(GStrv) later = pager_read(pager, 2, 0, NULL);
    g_assert_cmpstr(later[0], ==, "later");
    g_assert_null(pager_read(pager, 1, 0, NULL));
    g_assert_null(pager_read(pager, 4, 0, NULL));
}

static void test_endless_output_keeps_its_start_and_its_end(void)
{
    g_autofree char *filling = g_strnfill(OUTPUT_BYTES_MAX - strlen("start"), '.');
    g_autoptr(GString) output = g_string_append(g_string_new("start"), filling);
    g_assert_cmpuint(output_trim(output), ==, 0);

    g_string_append_printf(output, "%send", filling);
    size_t size = output->len;
    size_t dropped = output_trim(output);

    g_assert_cmpuint(output->len, <=, OUTPUT_BYTES_MAX);
    g_assert_cmpuint(output->len + dropped, ==, size);
    g_assert_true(g_str_has_prefix(output->str, "start") && g_str_has_suffix(output->str, "end"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/pager/no-cut-falls-inside-a-character", test_no_cut_falls_inside_a_character);
    g_test_add_func("/pager/the-oldest-texts-make-room", test_the_oldest_texts_make_room);
    g_test_add_func("/pager/endless-output-keeps-its-start-and-its-end",
                    test_endless_output_keeps_its_start_and_its_end);
    return g_test_run();
}

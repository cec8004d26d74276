#include "cow-store/base/quantity.h"

typedef bool (*Parser)(const char *text, uint64_t *value, GError **error);

static void assert_reads(Parser parse, const char *text, uint64_t expected)
{
    g_autoptr(GError) error = NULL;
    uint64_t value = 0;
    parse(text, &value, &error);
    g_assert_no_error(error);
    g_assert_cmpuint(value, ==, expected);
}

/* `texts` are separated by "|". */
static void assert_refuses(Parser parse, const char *texts)
{
    g_auto(GStrv) each = g_strsplit(texts, "|", -1);
    for (char **text = each; *text; text++) {
        g_autoptr(GError) error = NULL;
        uint64_t value;
        if (parse(*text, &value, &error))
            g_test_fail_printf("accepted '%s'", *text);
        else
            g_assert_error(error, TINE_ERROR, TINE_ERROR_INVALID);
    }
}

static void test_sizes_are_powers_of_1024_in_any_spelling(void)
{
    assert_reads(size_parse, "512M", 512 << 20);
    assert_reads(size_parse, "2G", UINT64_C(2) << 30);
    assert_reads(size_parse, "2GiB", UINT64_C(2) << 30);
    assert_reads(size_parse, "2gb", UINT64_C(2) << 30);
    assert_reads(size_parse, "1.5g", 1536 << 20);
    assert_reads(size_parse, "4096", 4096);
    assert_reads(size_parse, "010k", 10240);
    assert_reads(size_parse, "18446744073709551615b", UINT64_MAX);
}

static void test_junk_is_no_size(void)
{
    assert_refuses(size_parse, "|G|0|0.0M|-1G|+1G| 1G|1 G|1G |1.G|.5G|1.5|1e3|0x10|1Q|1GG|1iB|1Bb");
    assert_refuses(size_parse, "16E|17179869184G|18446744073709551616|99999999999999999999999M");
}

static void test_durations_add_their_parts(void)
{
    assert_reads(duration_parse, "30s", 30000);
    assert_reads(duration_parse, "5m", 300000);
    assert_reads(duration_parse, "1h30m", 5400000);
    assert_reads(duration_parse, "1d1h1m1s1ms", 90061001);
    assert_reads(duration_parse, "2.5", 2500);
    assert_reads(duration_parse, "0", 0);
    assert_reads(duration_parse, "0.00001s", 1);
}

static void test_junk_is_no_duration(void)
{
    assert_refuses(duration_parse, "|s|.|-1s|1x|1 s|1h30|30m1h|1s1s|1S|1.s|1.2.3|1sec|inf");
    assert_refuses(duration_parse, "18446744073709552s|213503982334d23h|99999999999999999999ms");
}

static void test_signals_go_by_name_or_number(void)
{
    assert_reads(signal_parse, "TERM", 15);
    assert_reads(signal_parse, "sigint", 2);
    assert_reads(signal_parse, "64", 64);
    assert_refuses(signal_parse, "|SIG|0|65|-9|TERMINATE|SIG9");
}

static void assert_formats(char *(*format)(uint64_t), uint64_t value, const char *expected)
{
    g_autofree char *text = format(value);
    g_assert_cmpstr(text, ==, expected);
}

static void test_quantities_are_shown_short(void)
{
    assert_formats(size_format, 1023, "1023 B");
    assert_formats(size_format, 1536, "1.5 KiB");
    assert_formats(size_format, (1 << 20) - 1, "1.0 MiB");
    assert_formats(size_format, 1 << 30, "1 GiB");
    assert_formats(size_format, UINT64_MAX, "16 EiB");
    assert_formats(duration_format, 0, "0s");
    assert_formats(duration_format, 119999, "1m");
    assert_formats(duration_format, 3 * 86400000 + 1, "3d");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/quantity/sizes", test_sizes_are_powers_of_1024_in_any_spelling);
    g_test_add_func("/quantity/junk-sizes", test_junk_is_no_size);
    g_test_add_func("/quantity/durations", test_durations_add_their_parts);
    g_test_add_func("/quantity/junk-durations", test_junk_is_no_duration);
    g_test_add_func("/quantity/signals", test_signals_go_by_name_or_number);
    g_test_add_func("/quantity/formats", test_quantities_are_shown_short);
    return g_test_run();
}

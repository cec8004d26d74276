#include "cow-store/base/file.h"
#include "grpc-api/transport/status.h"

static void test_every_error_survives_the_trip(void)
{
    for (TineError code = TINE_ERROR_FAILED; code <= TINE_ERROR_CANCELLED; code++) {
        g_autoptr(GError) sent = NULL;
        g_autoptr(GError) received = NULL;
        fail(&sent, code, "why");
        g_assert_false(status_check(status_from_error(sent), sent->message, &received));
        g_assert_error(received, TINE_ERROR, (int)code);
    }
}

static void test_a_file_of_ours_never_passes_for_what_the_caller_named(void)
{
    const int numbers[] = {ENOENT, EEXIST, EADDRINUSE};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        g_autoptr(GError) error = NULL;
        errno = numbers[i];
        fail_errno(&error, "cannot open a file");
        g_assert_cmpint(status_from_error(error), ==, STATUS_INTERNAL);
    }
    g_autoptr(GError) error = NULL;
    g_assert_null(file_load("/nonexistent", NULL, &error));
    g_assert_cmpint(status_from_error(error), ==, STATUS_INTERNAL);
}

static void test_text_comes_out_valid(void)
{
    g_autofree char *encoded = status_text_encode(" a\xff%\n b ");
    g_assert_cmpstr(encoded, ==, "%20a%EF%BF%BD%25%0A b%20");
    g_autofree char *decoded = status_text_decode("%41%zz%FF%00%4");
    g_assert_cmpstr(decoded, ==, "A%zz\ufffd\ufffd%4");
}

static void test_timeouts_round_up(void)
{
    const struct {
        const char *value;
        uint64_t ms;
    } cases[] = {{"1n", 1}, {"1001u", 2}, {"2M", 120000}, {"99999999H", 359999996400000}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        uint64_t ms;
        g_assert_true(timeout_decode(cases[i].value, &ms));
        g_assert_cmpuint(ms, ==, cases[i].ms);
    }
    g_autofree char *nine_digits = timeout_encode(100000001);
    g_assert_cmpstr(nine_digits, ==, "100001S");
    g_autofree char *endless = timeout_encode(UINT64_MAX);
    g_assert_cmpstr(endless, ==, "99999999H");
}

static void test_bad_timeouts_are_refused(void)
{
    const char *values[] = {"", "S", "1", "1s", "-1S", "1SS", "1 S", "123456789S"};
    uint64_t ms;
    for (size_t i = 0; i < G_N_ELEMENTS(values); i++)
        g_assert_false(timeout_decode(values[i], &ms));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/status/every-error-survives-the-trip", test_every_error_survives_the_trip);
    g_test_add_func("/status/a-file-of-ours-never-passes-for-what-the-caller-named",
                    test_a_file_of_ours_never_passes_for_what_the_caller_named);
    g_test_add_func("/status/text-comes-out-valid", test_text_comes_out_valid);
    g_test_add_func("/status/timeouts-round-up", test_timeouts_round_up);
    g_test_add_func("/status/bad-timeouts-are-refused", test_bad_timeouts_are_refused);
    return g_test_run();
}

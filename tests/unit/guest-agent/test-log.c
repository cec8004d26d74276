#include <unistd.h>

#include "guest-agent/process/log.h"
#include "tests/unit/guest-agent/fixture.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Log, log_close)

static Log *log_open_in(const Scratch *scratch)
{
    g_autofree char *path = g_build_filename(scratch, "log", NULL);
    Log *log = log_open(path, &(Failure){0});
    g_assert_nonnull(log);
    return log;
}

static void test_keeps_the_newest_bytes_and_their_source(void)
{
    const size_t total = 2 * LOG_BYTES + 12345;
    g_autoptr(Scratch) scratch = scratch_new();
    g_autoptr(GBytes) content = random_bytes(total);
    const uint8_t *bytes = g_bytes_get_data(content, NULL);
    g_autofree uint8_t *sources = g_malloc(total);
    int ends[2];
    g_assert_no_errno(pipe(ends));

    g_autoptr(Log) written = log_open_in(scratch);
    for (size_t offset = 0; offset < total;) {
        size_t size = g_test_rand_int_range(1, g_test_rand_bit() ? 4 : 300);
        size = MIN(size, total - offset);
        bool from_stderr = g_test_rand_bit();
        memset(sources + offset, from_stderr, size);
        g_assert_cmpint(write(ends[1], bytes + offset, size), ==, size);
        for (size_t end = offset + size; offset < end;)
            offset += log_fill(written, offset, ends[0], end - offset, from_stderr);
    }
    close(ends[0]);
    close(ends[1]);

    g_autoptr(Log) reopened = log_open_in(scratch);
    Agent__Output output = AGENT__OUTPUT__INIT;
    for (size_t offset = total - LOG_BYTES; offset < total; offset += output.data.len) {
        log_read(reopened, offset, total - offset, &output);
        g_assert_cmpuint(output.data.len, >, 0);
        g_assert_cmpmem(output.data.data, output.data.len, bytes + offset, output.data.len);
        g_assert_null(memchr(sources + offset, !output.stderr, output.data.len));
    }
}

static void test_a_long_command_is_cut(void)
{
    g_autoptr(Scratch) scratch = scratch_new();
    g_autoptr(Log) log = log_open_in(scratch);
    g_autofree char *script = g_strnfill(100000, 'x');
    log_set_command(log, (char *[]){"sh", "", script, "more"}, 4);

    size_t count;
    g_autofree char **command = log_command(log, &count);
    g_assert_cmpuint(count, ==, 3);
    g_assert_cmpstr(command[0], ==, "sh");
    g_assert_cmpstr(command[1], ==, "");
    g_assert_cmpuint(strlen(command[2]), ==, LOG_COMMAND_BYTES - 4);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/log/newest-bytes", test_keeps_the_newest_bytes_and_their_source);
    g_test_add_func("/log/long-command", test_a_long_command_is_cut);
    return g_test_run();
}

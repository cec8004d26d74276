#include <sys/socket.h>
#include <unistd.h>

#include "cow-store/base/file.h"
#include "engine/vm/console.h"

/* One QEMU process's worth of output. */
static void emit(Console *console, const char *text)
{
    int ends[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    console_attach(console, ends[0]);
    g_assert_true(file_write(ends[1], text, strlen(text)));
    close(ends[1]);
    while (console_is_attached(console))
        g_main_context_iteration(NULL, true);
}

static void test_a_late_reader_gets_the_newest_output(void)
{
    g_autoptr(Console) console = console_new(g_main_context_default());
    g_autoptr(GString) all = g_string_new(NULL);
    for (int round = 0; round < 10; round++) {
        g_autofree char *text = g_strnfill(50000, (char)('0' + round));
        emit(console, text);
        g_string_append(all, text);
    }

    uint64_t offset = 0;
    g_autofree char *kept = g_malloc(all->len);
    size_t size = console_read(console, &offset, kept, all->len);

    g_assert_cmpuint(offset, ==, all->len);
    g_assert_cmpmem(kept, size, all->str + all->len - 256 * 1024, 256 * 1024);
    g_assert_cmpuint(console_read(console, &offset, kept, all->len), ==, 0);
}

static void test_last_lines_are_plain_text(void)
{
    g_autoptr(Console) console = console_new(g_main_context_default());
    emit(console, "one\r\ntwo\033[2J\xff\r\nthree\r\n\r\n");

    g_autofree char *two = console_last_lines(console, 2);
    g_autofree char *all = console_last_lines(console, 9);

    g_assert_cmpstr(two, ==, "two[2J\nthree");
    g_assert_cmpstr(all, ==, "one\ntwo[2J\nthree");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/console/ring", test_a_late_reader_gets_the_newest_output);
    g_test_add_func("/console/last-lines", test_last_lines_are_plain_text);
    return g_test_run();
}

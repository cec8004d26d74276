/* All targets are in one program, since linking is much of what they cost. TINE_FUZZ_TARGET
 * chooses. */
#include "tests/fuzz/fuzz.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "cow-store/base/file.h"

static void (*target)(Input input);
static char *scratch;

Input input_take(Input *input, size_t size)
{
    Input front = {input->bytes, MIN(size, input->size)};
    input->bytes += front.size;
    input->size -= front.size;
    return front;
}

uint64_t input_take_number(Input *input, size_t size)
{
    uint64_t number = 0;
    Input front = input_take(input, size);
    memcpy(&number, front.bytes, front.size);
    return number;
}

bool input_feed(Input *input, size_t size, ByteQueue *queue)
{
    Input front = input_take(input, size);
    if (front.size > 0)
        byte_queue_append(queue, front.bytes, front.size);
    return front.size > 0;
}

char *input_as_text(Input input)
{
    return g_strndup((const char *)input.bytes, input.size);
}

int input_as_file(Input input)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    g_assert_true(file_write(fd, input.bytes, input.size));
    return fd;
}

char *scratch_path(const char *name)
{
    return g_build_filename(scratch, name, NULL);
}

void assert_outcome(bool succeeded, const GError *error)
{
    g_assert_true(succeeded ? !error : error && *error->message);
}

static void scratch_remove(void)
{
    path_remove(scratch, NULL);
}

/* NOLINTBEGIN(readability-identifier-naming): libFuzzer chose these names. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *wanted = g_getenv("TINE_FUZZ_TARGET");
#define FUZZ_CHOOSE(name) target = g_strcmp0(wanted, #name) == 0 ? fuzz_##name : target;
    FUZZ_TARGETS(FUZZ_CHOOSE)
    if (!target)
        g_error("TINE_FUZZ_TARGET must name a folder of tests/fuzz/seeds");

    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL);
    signal(SIGPIPE, SIG_IGN);
    scratch = g_dir_make_tmp("tine-fuzz-XXXXXX", NULL);
    g_assert_nonnull(scratch);
    return atexit(scratch_remove);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    target((Input){bytes, size});
    return 0;
}
/* NOLINTEND(readability-identifier-naming) */

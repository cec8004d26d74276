/* What is read of a recording before QEMU gets it, and of QEMU's state afterwards. */
#include "engine/operations/replay/clocks.h"
#include "engine/operations/replay/log.h"
#include "tests/fuzz/fuzz.h"

/* A log that passes does so only whole. */
static bool check_log(Input log, uint64_t *instructions)
{
    g_autoptr(GError) error = NULL;
    bool passes = log_check(log.bytes, log.size, instructions, &error);
    assert_outcome(passes, error);
    g_assert_false(passes && log_check(log.bytes, log.size - 1, &(uint64_t){0}, NULL));
    return passes;
}

/* Whatever can be sealed passes the check, and with the same count. */
void fuzz_replay_log(Input input)
{
    uint64_t counted, sealed_count;
    check_log(input, &counted);

    g_autofree uint8_t *log = g_memdup2(input.bytes, input.size);
    size_t size = input.size;
    g_autoptr(GError) error = NULL;
    bool sealed = log_seal(log, &size, &sealed_count, &error);
    assert_outcome(sealed, error);
    if (sealed)
        g_assert_true(size <= input.size && check_log((Input){log, size}, &counted) &&
                      counted == sealed_count);
}

/* The end of a replay can be recorded from. */
void fuzz_replay_clocks(Input input)
{
    g_autoptr(GBytes) devices = g_bytes_new_static(input.bytes, input.size);
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) ordinary = clocks_to_ordinary(devices, &error);
    assert_outcome(ordinary, error);
    g_clear_error(&error);

    g_autoptr(GBytes) counted = clocks_to_counted(ordinary ? ordinary : devices, &error);
    assert_outcome(counted, error);
    g_assert_true(counted || !ordinary);
}

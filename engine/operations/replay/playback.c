/* QEMU does not notice most divergences. A guest that strays may wait for ever for an event that
 * the log does not have next, so the count of its instructions is watched. Otherwise it runs to the
 * end of the log, where its outcome gives it away.
 *
 * An honest guest stands still too: it may not pass the instruction at which a request to its disk
 * ended until that request has ended again. The host can take any time over one, so that time is
 * not held against the guest. */
#include "engine/operations/replay/playback.h"

#include <inttypes.h>

#include "engine/qemu/stepping.h"

enum {
    LOOK_INTERVAL_MS = 50,
    QUERY_TIMEOUT_MS = 1000,
    EXIT_NOTICE_MS = 5000,
    /* A wait is counted in QEMU's answers and not in time, which a busy host would use up. This is
     * 10 s on an idle one. */
    MAX_IDLE_LOOKS = 200,
    MAX_UNANSWERED_LOOKS = 60,
};

typedef struct {
    unsigned idle; /* in a row, at which nothing had happened or was under way */
    unsigned unanswered;
} Looks;

static bool overhear(Playback *playback, GError **error)
{
    uint8_t bytes[LINK_CHUNK_BYTES];
    for (ssize_t size; (size = read(playback->rig->from_agent_fd, bytes, sizeof bytes)) > 0;)
        if (!transcript_overhear(playback->transcript, &playback->cue, bytes, size, error) ||
            !task_check(playback->task, error))
            return false;
    return true;
}

static bool serve_until_next_look(Playback *playback, GError **error)
{
    int64_t until_ms = g_get_monotonic_time() / 1000 + LOOK_INTERVAL_MS;
    for (int64_t left_ms; (left_ms = until_ms - g_get_monotonic_time() / 1000) > 0;) {
        struct pollfd watches[1 + DEBUGGER_WATCHES] = {
            {.fd = playback->rig->from_agent_fd, .events = POLLIN}};
        if (playback->debugger)
            debugger_watch(playback->debugger, watches + 1);
        poll(watches, playback->debugger ? G_N_ELEMENTS(watches) : 1, (int)left_ms);
        if (playback->debugger)
            debugger_serve(playback->debugger, playback->rig->process->machine);
        if (!overhear(playback, error))
            return false;
    }
    return task_check(playback->task, error);
}

static void note_trouble(Playback *playback, const char *what, const char *why)
{
    playback->trouble = g_strdup_printf("%s after %" PRIu64 " of %" PRIu64 " instructions: %s",
                                        what, playback->instructions, playback->length, why);
}

static void note_end(Playback *playback)
{
    Machine *machine = playback->rig->process->machine;
    MachineEnd end = machine_await_end(machine, EXIT_NOTICE_MS);
    g_autofree char *complaint = end == MACHINE_DIED ? machine_last_error(machine) : NULL;
    g_autofree char *why = g_strjoin(": ", machine_describe_end(end), complaint, NULL);
    note_trouble(playback, "it diverged", why);
}

static void look(Playback *playback, Looks *looks)
{
    Machine *machine = playback->rig->process->machine;
    uint64_t before = playback->instructions;
    bool held = false;
    bool awaits_disk = rig_awaits_disk(playback->rig);
    g_autoptr(GError) cause = NULL;
    if (machine_count_instructions(machine, QUERY_TIMEOUT_MS, &playback->instructions, &cause) &&
        (!playback->debugger || machine_is_paused(machine, QUERY_TIMEOUT_MS, &held, &cause))) {
        bool idle = !held && !awaits_disk && playback->instructions == before;
        *looks = (Looks){.idle = idle ? looks->idle + 1 : 0};
    } else if (cause->code == TINE_ERROR_TIMEOUT) {
        looks->unanswered++;
    } else {
        note_end(playback);
    }

    if (looks->idle == MAX_IDLE_LOOKS)
        note_trouble(playback, "it stalled", "the guest waits for what the log does not have");
    else if (looks->unanswered == MAX_UNANSWERED_LOOKS)
        note_trouble(playback, "it stalled", "QEMU does not answer");
    else if (!held)
        task_report(playback->task, "Replaying", playback->instructions, playback->length);
}

bool playback_run(Playback *playback, GError **error)
{
    if (!playback->debugger && !machine_resume(playback->rig->process->machine, error))
        return false;
    for (Looks looks = {0}; !playback->trouble && playback->instructions < playback->length;) {
        if (!serve_until_next_look(playback, error))
            return false;
        look(playback, &looks);
    }
    return overhear(playback, error);
}

bool playback_linger(Playback *playback, unsigned idle_looks, GError **error)
{
    for (Looks looks = {0}; !playback->trouble && looks.idle < idle_looks;) {
        if (!serve_until_next_look(playback, error))
            return false;
        look(playback, &looks);
    }
    return overhear(playback, error);
}

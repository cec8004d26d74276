/* What a guest can and cannot do to its record, its capture and those who watch. */
#include "tests/unit/audit/fixture.h"

enum {
    FLOOD = 20000,
    FRAME_BYTES = 1500,
    PCAP_HEADER_BYTES = 24,
    PCAP_RECORD_BYTES = 16 + FRAME_BYTES,
};

static void flood(Trail *trail)
{
    for (int i = 0; i < FLOOD; i++) {
        g_autofree char *name = g_strdup_printf("%060d.flood", i);
        trail_note_lookup(trail, name, false, name);
    }
}

/* Those of the flood that a summary has, and those that its gaps count. */
static size_t flood_accounted_for(const char *summary)
{
    size_t count = 0;
    g_auto(GStrv) words = g_strsplit_set(summary, " ,", -1);
    for (char **word = words; *word; word++)
        count += g_str_has_suffix(*word, ".flood") + g_ascii_strtoull(*word, NULL, 10);
    return count;
}

static void test_repeats_are_counted(Fixture *fixture, const void *unused)
{
    for (int i = 0; i < FLOOD; i++) {
        trail_note_lookup(fixture->trail, "a.test", false, NULL);
        trail_note_lookup(fixture->trail, "b.test", false, NULL);
    }
    record_expect(fixture->trail, "main:a.test main:b.test main:a.test+19999 main:b.test+19999");
}

static void test_flood_hides_nothing_else(Fixture *fixture, const void *unused)
{
    flood(fixture->trail);
    trail_note_lookup(fixture->trail, "allowed.test", true, NULL);
    trail_note_lifecycle(fixture->trail, "suspended", NULL);
    const Audit__Command command = AUDIT__COMMAND__INIT;
    trail_note(fixture->trail, &command.base);
    trail_note_lookup(fixture->trail, "later.test", false, NULL);

    record_expect(fixture->trail, "* main:allowed.test main:gap(1,* denied look-ups) "
                                  "main:suspended main: main:later.test");
    g_autofree char *summary = record_summarize(fixture->trail);
    g_assert_cmpuint(flood_accounted_for(summary), ==, FLOOD);
    g_assert_cmpuint(trail_position(fixture->trail), <, ALLOWANCE_BYTES * 1.02);
}

static void test_reboot_loop_is_bounded(Fixture *fixture, const void *unused)
{
    for (int i = 0; i < FLOOD; i++) {
        g_autofree char *detail = g_strdup_printf("%0200d", i);
        trail_note_lifecycle(fixture->trail, "rebooted", detail);
    }
    record_expect(fixture->trail, "main:rebooted * main:gap(1,* reboots)");
    g_assert_cmpuint(trail_position(fixture->trail), <, ALLOWANCE_BYTES * 1.02);
}

static void count_bytes(const Audit__Event *event, void *total)
{
    if (event->kind_case != AUDIT__EVENT__KIND_GAP)
        *(size_t *)total += item_encode(NULL, &event->base);
}

static void test_allowance_grows_back(void)
{
    size_t total = 0;
    g_autoptr(Throttle) throttle = throttle_new(count_bytes, &total);
    Audit__Connection connection = AUDIT__CONNECTION__INIT;
    const Audit__Event event = event_wrap(&connection.base);
    for (int64_t hour = 0; hour < 3; hour++) {
        for (int i = 0; i < 3 * FLOOD; i++) {
            connection.port++;
            throttle_offer(throttle, TOPIC_DENIED_CONNECTIONS, &event,
                           hour * 3600 * G_USEC_PER_SEC);
        }
        size_t allowed = ALLOWANCE_BYTES + hour * 3600 * ALLOWANCE_BYTES_PER_S;
        g_assert_cmpuint(total, <=, allowed);
        g_assert_cmpuint(total, >, allowed - 64);
    }
}

static GBytes *capture_read(Fixture *fixture, int64_t until_unix_us)
{
    return reader_drain(audit_read_capture(fixture->audit, trail_vm_id(fixture->trail),
                                           until_unix_us, false, NULL));
}

static void test_capture_keeps_the_newest(Fixture *fixture, const void *unused)
{
    uint8_t frame[FRAME_BYTES];
    for (size_t i = 0; i < sizeof frame; i++)
        frame[i] = i;
    for (uint32_t i = 0; i < 2.5 * CAPTURE_FILE_BYTES / FRAME_BYTES; i++) {
        memcpy(frame, &i, sizeof i);
        trail_capture_frame(fixture->trail, frame, sizeof frame);
        if (i % 1000 == 0)
            g_assert_true(trail_flush(fixture->trail, NULL));
    }
    g_autoptr(GBytes) pcap = capture_read(fixture, INT64_MAX);
    size_t size;
    const uint8_t *bytes = g_bytes_get_data(pcap, &size);
    g_assert_cmpuint(size, >, CAPTURE_FILE_BYTES);
    g_assert_cmpuint((size - PCAP_HEADER_BYTES) % PCAP_RECORD_BYTES, ==, 0);
    g_assert_cmpmem(bytes + size - sizeof frame, sizeof frame, frame, sizeof frame);
    g_assert_cmpuint(trail_file_size(fixture->trail, SUFFIX_CAPTURE), <=, CAPTURE_FILE_BYTES);
    g_assert_cmpuint(trail_file_size(fixture->trail, SUFFIX_OLD_CAPTURE), <=, CAPTURE_FILE_BYTES);
    record_expect(fixture->trail, "main:gap(1,* bytes of the capture)");

    g_autoptr(GBytes) before = capture_read(fixture, 0);
    g_assert_cmpuint(g_bytes_get_size(before), ==, PCAP_HEADER_BYTES);
}

static gboolean on_ready(void *ready)
{
    *(bool *)ready = true;
    return G_SOURCE_CONTINUE;
}

static void test_slow_watcher_is_told(Fixture *fixture, const void *unused)
{
    bool ready = false;
    AuditWatch *watch = audit_watch(fixture->audit, trail_vm_id(fixture->trail), on_ready, &ready);
    g_autoptr(Trail) other = fixture_fork(fixture, NULL, "other");
    trail_note_lifecycle(other, "created", NULL);
    g_assert_null(audit_watch_take(watch));

    flood(fixture->trail);
    trail_note_lifecycle(fixture->trail, "removed", NULL);
    while (!ready)
        g_main_context_iteration(NULL, true);
    g_autoptr(GBytes) events = audit_watch_take(watch);
    g_autofree char *summary = events_summarize(events);
    g_assert_cmpuint(g_bytes_get_size(events), <, 1024UL * 1024);
    g_assert_true(g_pattern_match_simple("* :gap(4,* events) main:removed", summary));
    g_assert_cmpuint(flood_accounted_for(summary), ==, FLOOD);
    audit_watch_free(watch);
}

static void test_denials_belong_to_their_command(Fixture *fixture, const void *unused)
{
    Trail *trail = fixture->trail;
    flood(trail);
    for (int64_t then_us = g_get_real_time(); g_get_real_time() == then_us;)
        continue;
    const Audit__Command command = AUDIT__COMMAND__INIT;
    Audit__CommandExit exit = AUDIT__COMMAND_EXIT__INIT;
    exit.command_unix_us = trail_note(trail, &command.base);
    exit.process_id = 5;
    trail_note_lookup(trail, "a.test", false, "a.test");
    trail_note_connection(trail, &(ConnectionNote){"tcp", "a.test", NULL, 80, .rule = "a.test:80"});
    trail_note_lookup(trail, "b.test", false, "b.test");
    trail_note_lookup(trail, "allowed.test", true, "allowed.test");
    trail_note_lookup(trail, "no rule allows this", false, NULL);
    trail_note(trail, &exit.base);
    trail_note_lookup(trail, "later.test", false, "later.test");

    g_autoptr(GBytes) denials = audit_denials(fixture->audit, trail_vm_id(trail), 5);
    g_autofree char *summary = events_summarize(denials);
    g_assert_cmpstr(summary, ==, "main:a.test:80 main:b.test");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    fixture_add_test("/record/repeats-are-counted", test_repeats_are_counted);
    fixture_add_test("/record/flood-hides-nothing-else", test_flood_hides_nothing_else);
    fixture_add_test("/record/reboot-loop-is-bounded", test_reboot_loop_is_bounded);
    g_test_add_func("/record/allowance-grows-back", test_allowance_grows_back);
    fixture_add_test("/capture/keeps-the-newest", test_capture_keeps_the_newest);
    fixture_add_test("/watch/slow-watcher-is-told", test_slow_watcher_is_told);
    fixture_add_test("/denials/belong-to-their-command", test_denials_belong_to_their_command);
    return g_test_run();
}

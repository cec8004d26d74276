#include "tests/unit/audit/fixture.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"

static void fixture_open(Fixture *fixture)
{
    fixture->audit = audit_open(fixture->directory, NULL, NULL);
    g_assert_nonnull(fixture->audit);
}

static void fixture_set_up(Fixture *fixture, const void *unused)
{
    fixture->directory = g_dir_make_tmp("tine-audit-XXXXXX", NULL);
    fixture_open(fixture);
    fixture->trail = fixture_fork(fixture, NULL, "main");
}

static void fixture_tear_down(Fixture *fixture, const void *unused)
{
    trail_unref(fixture->trail);
    audit_close(fixture->audit);
    g_assert_true(path_remove(fixture->directory, NULL));
    g_free(fixture->directory);
}

void fixture_add_test(const char *path, void (*test)(Fixture *fixture, const void *unused))
{
    g_test_add(path, Fixture, NULL, fixture_set_up, test, fixture_tear_down);
}

void fixture_reopen(Fixture *fixture)
{
    g_autofree char *id = g_strdup(trail_vm_id(fixture->trail));
    trail_unref(fixture->trail);
    audit_close(fixture->audit);
    fixture_open(fixture);
    fixture->trail = audit_trail(fixture->audit, id, "main", NULL, NULL);
    g_assert_nonnull(fixture->trail);
}

uint64_t trail_position(Trail *trail)
{
    uint64_t position;
    g_assert_true(trail_mark(trail, &position, NULL));
    return position;
}

Trail *fixture_fork(Fixture *fixture, Trail *parent, const char *name)
{
    g_autofree char *id = id_generate();
    TrailOrigin origin = {0};
    if (parent)
        origin = (TrailOrigin){trail_vm_id(parent), trail_position(parent)};
    Trail *trail = audit_trail(fixture->audit, id, name, parent ? &origin : NULL, NULL);
    g_assert_nonnull(trail);
    return trail;
}

char *trail_path(const Trail *trail, const char *suffix)
{
    return audit_path(trail_audit(trail), trail_vm_id(trail), suffix);
}

uint64_t trail_file_size(const Trail *trail, const char *suffix)
{
    g_autofree char *path = trail_path(trail, suffix);
    struct stat status;
    g_assert_no_errno(stat(path, &status));
    return status.st_size;
}

GBytes *reader_drain(AuditReader *reader)
{
    g_assert_nonnull(reader);
    GByteArray *whole = g_byte_array_new();
    for (bool more = true; more;) {
        g_autoptr(GByteArray) piece = g_byte_array_new();
        g_assert_true(reader->read(reader, piece, NULL));
        g_assert_cmpuint(piece->len, <, 2UL * AUDIT_PIECE_BYTES);
        g_byte_array_append(whole, piece->data, piece->len);
        more = piece->len > 0;
    }
    audit_reader_free(reader);
    return g_byte_array_free_to_bytes(whole);
}

static void event_summarize(GString *text, const Audit__Event *event)
{
    g_string_append_printf(text, "%s%s:", text->len > 0 ? " " : "", event->vm_name);
    if (event->kind_case == AUDIT__EVENT__KIND_LIFECYCLE)
        g_string_append(text, event->lifecycle->action);
    else if (event->kind_case == AUDIT__EVENT__KIND_LOOKUP)
        g_string_append(text, event->lookup->name);
    else if (event->kind_case == AUDIT__EVENT__KIND_CONNECTION)
        g_string_append(text, event->connection->rule);
    else if (event->kind_case == AUDIT__EVENT__KIND_GAP)
        g_string_append_printf(text, "gap(%d,%" PRIu64 " %s)", event->gap->cause, event->gap->count,
                               event->gap->subject);
    if (event->repeats > 0)
        g_string_append_printf(text, "+%" PRIu64, event->repeats);
}

char *events_summarize(GBytes *packed)
{
    Audit__Events *events =
        audit__events__unpack(NULL, g_bytes_get_size(packed), g_bytes_get_data(packed, NULL));
    g_assert_nonnull(events);
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < events->n_events; i++)
        event_summarize(text, events->events[i]);
    audit__events__free_unpacked(events, NULL);
    return g_string_free(text, false);
}

char *record_summarize(const Trail *trail)
{
    g_autoptr(GBytes) packed =
        reader_drain(audit_read_events(trail_audit(trail), trail_vm_id(trail), UINT64_MAX, NULL));
    return events_summarize(packed);
}

void record_expect(const Trail *trail, const char *summary)
{
    g_autofree char *actual = record_summarize(trail);
    if (!g_pattern_match_simple(summary, actual))
        g_error("the record is '%.500s', not '%s'", actual, summary);
}

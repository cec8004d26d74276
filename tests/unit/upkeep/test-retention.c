#include "engine/core/entry-pin.h"
#include "engine/operations/storage/retention.h"
#include "snapshot/content.h"
#include "tests/unit/cow-store/fixture.h"

#define NOW_US (1000 * G_TIME_SPAN_DAY)
#define PERIODIC RECORD__OCCASION__OCCASION_PERIODIC
#define CHECKPOINT RECORD__OCCASION__OCCASION_CHECKPOINT

/* An entry in brief. Names are one letter, and stand for ids too. */
typedef struct {
    char name;
    Kind kind; /* 0 for a snapshot */
    char parent;
    char image;
    char disk;
    unsigned age_days;

    char vm;
    bool manual;
    bool boot;
    bool step;
    unsigned cpus;
    Record__Occasion occasion;

    const char *undo;
    unsigned keep_last;
    unsigned keep_days;
} Sketch;

static char *id_of(char name)
{
    g_autofree char *id = name ? g_strdup_printf("%032x", name) : g_strdup("");
    return (char *)g_intern_string(id);
}

static Entry *entry_from(const Sketch *sketch)
{
    Content content = {.disk = {.root.bytes = {sketch->disk}, .size_bytes = MIB}};
    ContentDraft draft;
    Record__Content *record = content_to_record(&content, &draft);
    Record__Boot boot = RECORD__BOOT__INIT;
    boot.kernel = boot.initramfs = record->disk;
    Record__Profile profile = RECORD__PROFILE__INIT;
    profile.boot = &boot;
    profile.cpus = sketch->cpus;

    Record__Snapshot snapshot = RECORD__SNAPSHOT__INIT;
    snapshot.profile = &profile;
    snapshot.content = record;
    snapshot.automatic = !sketch->manual;
    snapshot.vm_id = id_of(sketch->vm);
    snapshot.boot_key = sketch->boot ? "key" : "";
    snapshot.build_key = sketch->step ? "key" : "";
    snapshot.occasion = sketch->occasion;

    Record__Schedule schedule = RECORD__SCHEDULE__INIT;
    schedule.keep_last = sketch->keep_last;
    schedule.keep_for_ms = sketch->keep_days * G_TIME_SPAN_DAY / 1000;
    char *undo[8];
    Record__Vm vm = RECORD__VM__INIT;
    vm.profile = &profile;
    vm.content = record;
    vm.schedule = &schedule;
    for (vm.undo = undo; sketch->undo && sketch->undo[vm.n_undo]; vm.n_undo++)
        undo[vm.n_undo] = id_of(sketch->undo[vm.n_undo]);

    Record__Image image = RECORD__IMAGE__INIT;
    image.boot = &boot;
    image.disk = record->disk;

    Record__Entry entry = RECORD__ENTRY__INIT;
    entry.id = id_of(sketch->name);
    entry.name = (char[]){sketch->name, '\0'};
    entry.parent = id_of(sketch->parent);
    entry.image_id = id_of(sketch->image);
    entry.created_unix_us = NOW_US - sketch->age_days * G_TIME_SPAN_DAY;
    if (sketch->kind == KIND_VM) {
        entry.kind_case = RECORD__ENTRY__KIND_VM;
        entry.vm = &vm;
    } else if (sketch->kind == KIND_IMAGE) {
        entry.kind_case = RECORD__ENTRY__KIND_IMAGE;
        entry.image = &image;
    } else {
        entry.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
        entry.snapshot = &snapshot;
    }
    g_autoptr(GBytes) bytes = entry_serialize(&entry);
    return entry_parse(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), NULL);
}

/* The sketches are oldest first, as the names in `expected` are, and end with an empty one. */
static void assert_surplus(const Sketch *sketches, Surplus wanted, const char *expected)
{
    g_autoptr(GPtrArray) entries = entry_array_new();
    for (const Sketch *sketch = sketches; sketch->name; sketch++)
        g_ptr_array_add(entries, (void *)entry_from(sketch));
    g_autoptr(GPtrArray) surplus = retention_find_surplus(entries, wanted, NOW_US);
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < surplus->len; i++)
        g_string_prepend(names, ((Entry *)surplus->pdata[i])->name);
    g_assert_cmpstr(names->str, ==, expected);
}

static void test_a_vm_keeps_its_parent_its_newest_and_what_undo_needs(void)
{
    const Sketch home[] = {
        {'V', KIND_VM, .parent = 'd', .undo = "bz"},
        {'F', KIND_VM, .parent = 'f'},
        {'a', .vm = 'V'},
        {'b', .vm = 'V'},
        {'c', .vm = 'V', .manual = true},
        {'d', .vm = 'V'},
        {'e', .vm = 'V'},
        {'f', .vm = 'X'},
        {'g', .vm = 'X', .occasion = CHECKPOINT},
        {'h', .vm = 'X', .manual = true},
        {0},
    };
    assert_surplus(home, SURPLUS_ANY, "ag");
    assert_surplus(home, SURPLUS_EXPIRED, "");
}

static void test_history_stays_while_either_limit_keeps_it(void)
{
    Sketch home[] = {
        {'V', KIND_VM, .parent = 'g', .undo = "ab"},
        {'a', .vm = 'V', .age_days = 9, .occasion = CHECKPOINT},
        {'b', .vm = 'V', .age_days = 8, .occasion = CHECKPOINT},
        {'c', .vm = 'V', .age_days = 7, .occasion = PERIODIC},
        {'d', .vm = 'V', .age_days = 6, .manual = true},
        {'e', .vm = 'V', .age_days = 5, .occasion = PERIODIC},
        {'f', .vm = 'V', .age_days = 4, .occasion = PERIODIC},
        {'g', .vm = 'V', .age_days = 3, .manual = true},
        {0},
    };
    const struct {
        unsigned keep_last, keep_days;
        const char *expired;
    } cases[] = {
        {0, 0, ""},   {1, 0, "ace"}, {3, 0, "a"},  {0, 1, "acef"},
        {0, 7, "ac"}, {1, 8, "a"},   {2, 1, "ac"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        home[0].keep_last = cases[i].keep_last;
        home[0].keep_days = cases[i].keep_days;
        assert_surplus(home, SURPLUS_EXPIRED, cases[i].expired);
    }
}

static void test_an_image_keeps_its_newest_boot_of_each_size(void)
{
    const Sketch home[] = {
        {'I', .kind = KIND_IMAGE},
        {'V', KIND_VM, .parent = 'b'},
        {'a', .image = 'I', .boot = true, .cpus = 1},
        {'b', .image = 'I', .boot = true, .cpus = 1},
        {'c', .image = 'I', .boot = true, .cpus = 2},
        {'d', .image = 'I', .boot = true, .cpus = 1},
        {'e', .image = 'X', .boot = true, .cpus = 1},
        {0},
    };
    assert_surplus(home, SURPLUS_ANY, "ae");
}

static void test_steps_stay_while_they_lead_to_an_image_or_a_recent_step(void)
{
    const Sketch home[] = {
        {'B', KIND_IMAGE, .disk = 1},
        {'I', KIND_IMAGE, .disk = 3},
        {'a', .step = true, .image = 'B', .age_days = 30, .disk = 2},
        {'b', .step = true, .image = 'B', .age_days = 30, .disk = 3, .parent = 'a'},
        {'c', .step = true, .image = 'B', .age_days = 20, .disk = 4, .parent = 'a'},
        {'d', .step = true, .image = 'B', .age_days = 20, .disk = 5, .parent = 'c'},
        {'e', .step = true, .image = 'B', .age_days = 6, .disk = 6, .parent = 'c'},
        {'f', .step = true, .image = 'X', .age_days = 0, .disk = 7},
        {0},
    };
    assert_surplus(home, SURPLUS_ANY, "df");
}

static void test_a_snapshot_is_either_pinned_or_pruned(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(Catalog) catalog = catalog_open(fixture->store, NULL);
    g_autoptr(Entry) draft = entry_from(&(Sketch){.name = 'a'});
    g_autoptr(Entry) entry = catalog_commit_one(catalog, draft, NULL, NULL);
    EntryPins *pins = entry_pins_new(catalog);

    EntryPin *pin = entry_pins_add(pins, entry, NULL);
    Pruning *pruning = pruning_begin(pins);
    entry_pin_free(pin);
    g_assert_false(pruning_select(pruning, entry->id));
    pruning_end(pruning);

    pruning = pruning_begin(pins);
    entry_pin_free(entry_pins_add(pins, entry, NULL));
    g_assert_false(pruning_select(pruning, entry->id));
    pruning_end(pruning);

    pruning = pruning_begin(pins);
    g_assert_true(pruning_select(pruning, entry->id));
    assert_fails(entry_pins_add(pins, entry, &error), TINE_ERROR_NOT_FOUND);
    assert_ok(catalog_remove(catalog, entry->id, &error));
    pruning_end(pruning);
    assert_fails(entry_pins_add(pins, entry, &error), TINE_ERROR_NOT_FOUND);
    entry_pins_free(pins);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/retention/vms", test_a_vm_keeps_its_parent_its_newest_and_what_undo_needs);
    g_test_add_func("/retention/history", test_history_stays_while_either_limit_keeps_it);
    g_test_add_func("/retention/boots", test_an_image_keeps_its_newest_boot_of_each_size);
    g_test_add_func("/retention/steps",
                    test_steps_stay_while_they_lead_to_an_image_or_a_recent_step);
    g_test_add_func("/retention/pins", test_a_snapshot_is_either_pinned_or_pruned);
    return g_test_run();
}

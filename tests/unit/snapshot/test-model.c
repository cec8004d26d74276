/* Random operations on a real store and disk server, against arrays. A failure prints its seed,
 * which `--seed` takes; `-m thorough` runs longer. */
#include <string.h>

#include "tests/unit/cow-store/server.h"
#include "tests/unit/snapshot/home.h"

enum {
    STEPS = 600,
    THOROUGH_STEPS = 20000,
    SLOTS = 5,
    PAGES = 272, /* three levels of nodes */
    BYTES = PAGES * PAGE_BYTES,
    MAX_WRITTEN_PAGES = 48,
    PAGE_KINDS = 400, /* few, so that dead pages come back */
};

/* A page is its number, and then zeros. */
typedef struct {
    uint32_t kinds[PAGES];
} Model;

typedef struct {
    Entry *entry; /* NULL in a free slot */
    Model model;
    bool removed; /* but still held, as by an operation */
} Saved;

typedef struct {
    Entry *entry;
    Model model;
    Disk *disk;
    Client *client;

    Ingest *ingest; /* of a snapshot that has begun */
    Tree captured;
    Model captured_model;
} Guest;

typedef struct {
    Server *server;
    Home home;
    Saved snapshots[SLOTS];
    Guest guests[SLOTS];
} State;

static uint8_t *model_render(const Model *model)
{
    uint8_t *bytes = g_malloc0(BYTES);
    for (size_t page = 0; page < PAGES; page++)
        memcpy(bytes + page * PAGE_BYTES, &model->kinds[page], sizeof *model->kinds);
    return bytes;
}

static Tree saved_tree(const Saved *saved)
{
    return tree_from_record(saved->entry->snapshot->content->disk);
}

static void state_verify(State *state)
{
    for (size_t i = 0; i < SLOTS; i++) {
        g_autofree uint8_t *live = model_render(&state->guests[i].model);
        g_autofree uint8_t *saved = model_render(&state->snapshots[i].model);
        if (state->guests[i].entry)
            assert_client_reads(state->guests[i].client, live, BYTES, 0);
        if (!state->snapshots[i].entry)
            continue;
        Tree tree = saved_tree(&state->snapshots[i]);
        assert_tree_holds(state->home.fixture->store, &tree, saved, BYTES);
    }
    assert_home_sound(&state->home);
}

/* Each of these is given a random guest and a random snapshot, which may be free slots. */

static void do_write(State *state, Guest *guest, Saved *saved)
{
    if (!guest->entry)
        return;
    size_t count = 1 + random_below(MAX_WRITTEN_PAGES), first = random_below(PAGES - count + 1);
    bool zeros = random_below(8) == 0;
    for (size_t page = first; page < first + count; page++)
        guest->model.kinds[page] = zeros ? 0 : random_below(PAGE_KINDS);
    g_autofree uint8_t *bytes = model_render(&guest->model);
    size_t offset = first * PAGE_BYTES, size = count * PAGE_BYTES;
    assert_nbd(zeros ? nbd_zero(guest->client, size, offset, 0)
                     : nbd_pwrite(guest->client, bytes + offset, size, offset, 0));
}

/* Its first pass removes the snapshot, and its second lets go of it. */
static void do_delete_snapshot(State *state, Guest *guest, Saved *saved)
{
    if (saved->removed)
        g_clear_pointer(&saved->entry, entry_unref);
    else if (saved->entry)
        assert_ok(catalog_remove(state->home.catalog, saved->entry->id, &error));
    saved->removed = saved->entry != NULL;
}

static void saved_drop(State *state, Saved *saved)
{
    while (saved->entry)
        do_delete_snapshot(state, NULL, saved);
}

/* Its first pass ingests, and its second commits, so that anything can come between. */
static void do_snapshot(State *state, Guest *guest, Saved *saved)
{
    if (guest->ingest) {
        saved_drop(state, saved);
        saved->entry = home_add_snapshot(&state->home, "snapshot",
                                         &(Content){.disk = guest->captured}, guest->ingest);
        saved->model = guest->captured_model;
        assert_ok(disk_rebase(guest->disk, &error));
        g_clear_pointer(&guest->ingest, ingest_free);
    } else if (guest->entry) {
        guest->ingest = ingest_new(state->home.fixture->store);
        guest->captured_model = guest->model;
        disk_seal(guest->disk);
        assert_ok(disk_ingest(guest->disk, guest->ingest, &guest->captured, &error));
    }
}

static void do_fork(State *state, Guest *guest, Saved *saved)
{
    if (guest->entry)
        return;
    Tree base = saved->entry ? saved_tree(saved) : tree_empty(BYTES);
    guest->model = saved->entry ? saved->model : (Model){0};
    guest->disk = home_add_disk(&state->home, &base);
    guest->entry = home_add_vm(&state->home, "vm", guest->disk);
    guest->client = server_attach(state->server, guest->disk);
}

static void do_delete_guest(State *state, Guest *guest, Saved *saved)
{
    if (!guest->entry)
        return;
    g_clear_pointer(&guest->ingest, ingest_free);
    nbd_close(guest->client);
    assert_ok(catalog_remove(state->home.catalog, guest->entry->id, &error));
    assert_ok(disk_delete(disk_directory(guest->disk), &error));
    disk_free(guest->disk);
    g_clear_pointer(&guest->entry, entry_unref);
}

static void do_collect(State *state, Guest *guest, Saved *saved)
{
    home_collect(&state->home);
    assert_home_sound(&state->home);
}

static void do_compact(State *state, Guest *guest, Saved *saved)
{
    assert_ok(store_compact(state->home.fixture->store, NULL, &(uint64_t){0}, &error));
}

/* Operations under way are lost, and so are both caches. */
static void do_reopen(State *state, Guest *unused_guest, Saved *unused_saved)
{
    for (Guest *guest = state->guests; guest < state->guests + SLOTS; guest++)
        g_clear_pointer(&guest->ingest, ingest_free);
    home_reopen(&state->home);
    server_kill_and_restart(state->server);
    for (Saved *saved = state->snapshots; saved < state->snapshots + SLOTS; saved++) {
        g_autoptr(Entry) old = saved->entry;
        saved->entry = old ? catalog_get(state->home.catalog, old->id) : NULL;
        g_assert_cmpint(saved->entry != NULL, ==, old && !saved->removed);
        saved->removed = false;
    }
    for (Guest *guest = state->guests; guest < state->guests + SLOTS; guest++) {
        if (!guest->entry)
            continue;
        nbd_close(guest->client);
        disk_reopen(&guest->disk);
        guest->client = server_attach(state->server, guest->disk);
    }
    state_verify(state);
}

static const struct {
    void (*run)(State *state, Guest *guest, Saved *saved);
    size_t percent;
} OPERATIONS[] = {
    {do_write, 32},       {do_snapshot, 28}, {do_fork, 10},   {do_delete_snapshot, 10},
    {do_delete_guest, 3}, {do_collect, 11},  {do_compact, 3}, {do_reopen, 3},
};

static void test_the_store_agrees_with_a_plain_model(void)
{
    g_autoptr(Server) server = server_new();
    g_autofree State *state = g_new0(State, 1);
    state->server = server;
    state->home = home_open(server->fixture);
    for (int step = 0; step < (g_test_thorough() ? THOROUGH_STEPS : STEPS); step++) {
        size_t chosen = 0;
        for (size_t roll = random_below(100); roll >= OPERATIONS[chosen].percent; chosen++)
            roll -= OPERATIONS[chosen].percent;
        Guest *guest = &state->guests[random_below(SLOTS)];
        OPERATIONS[chosen].run(state, guest, &state->snapshots[random_below(SLOTS)]);
    }
    do_reopen(state, NULL, NULL);

    for (size_t i = 0; i < SLOTS; i++) {
        do_delete_guest(state, &state->guests[i], NULL);
        saved_drop(state, &state->snapshots[i]);
    }
    home_collect(&state->home);
    g_autoptr(Findings) findings = home_check(&state->home);
    g_assert_cmpuint(findings->store.frames, ==, 0);
    home_close(&state->home);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/model/the-store-agrees-with-a-plain-model",
                    test_the_store_agrees_with_a_plain_model);
    return g_test_run();
}

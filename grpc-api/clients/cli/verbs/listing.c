/* ls, inspect and tree. */
#include <stdio.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/output/lineage.h"
#include "grpc-api/clients/cli/output/result.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/rpc/rpc.h"

enum {
    SHORT_ID_SIZE = 12 + 1
};

/* The cells that every kind has. */
typedef struct {
    char id[SHORT_ID_SIZE];
    char *age;
    char *labels;
} CommonCells;

static CommonCells common_cells(const char *id, int64_t created_unix_ms, const void *labels,
                                size_t count)
{
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        /* The entries of all maps of strings have one layout. */
        const Tine__V1__Vm__LabelsEntry *label = ((Tine__V1__Vm__LabelsEntry *const *)labels)[i];
        g_string_append_printf(text, "%s%s=%s", i ? "," : "", label->key, label->value);
    }
    CommonCells cells = {.age = age_format(created_unix_ms), .labels = g_string_free(text, false)};
    g_strlcpy(cells.id, id, sizeof cells.id);
    return cells;
}

#define COMMON_CELLS(item) \
    common_cells((item)->id, (item)->created_unix_ms, (item)->labels, (item)->n_labels)

static void common_cells_clear(CommonCells *cells)
{
    g_free(cells->age);
    g_free(cells->labels);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CommonCells, common_cells_clear)

static void tabulate_vms(Table *table, const Tine__V1__ListResponse *listing)
{
    static const Tine__V1__Machine unknown = TINE__V1__MACHINE__INIT;
    table_add(table, "NAME", "ID", "STATE", "IMAGE", "MEMORY", "CPUS", "ACCEL", "AGE", "LABELS",
              NULL);
    for (size_t i = 0; i < listing->n_vms; i++) {
        const Tine__V1__Vm *vm = listing->vms[i];
        const Tine__V1__Machine *machine = vm->machine ? vm->machine : &unknown;
        g_auto(CommonCells) cells = COMMON_CELLS(vm);
        g_autofree char *memory = size_format(machine->memory_bytes);
        g_autofree char *cpus = g_strdup_printf("%u", machine->cpus);
        const char *state =
            *vm->pause_reason ? "paused" : enum_word(&tine__v1__vm_state__descriptor, vm->state);
        table_add(table, vm->name, cells.id, state, vm->image, memory, cpus,
                  enum_word(&tine__v1__accelerator__descriptor, machine->accelerator), cells.age,
                  cells.labels, NULL);
    }
}

static void tabulate_snapshots(Table *table, const Tine__V1__ListResponse *listing)
{
    table_add(table, "NAME", "ID", "VM", "ADDED", "PAUSE", "TAKEN", "AGE", "LABELS", NULL);
    for (size_t i = 0; i < listing->n_snapshots; i++) {
        const Tine__V1__Snapshot *snapshot = listing->snapshots[i];
        g_auto(CommonCells) cells = COMMON_CELLS(snapshot);
        g_autofree char *added = size_format(snapshot->added_bytes);
        g_autofree char *pause = g_strdup_printf("%.1f ms", snapshot->pause_ms);
        table_add(table, snapshot->name, cells.id, *snapshot->vm ? snapshot->vm : "-", added,
                  snapshot->has_memory ? pause : "-", snapshot->automatic ? "automatic" : "manual",
                  cells.age, cells.labels, NULL);
    }
}

static void tabulate_steps(Table *table, const Tine__V1__ListResponse *listing)
{
    table_add(table, "NAME", "ID", "FROM", "ADDED", "AGE", "INSTRUCTION", NULL);
    for (size_t i = 0; i < listing->n_snapshots; i++) {
        const Tine__V1__Snapshot *step = listing->snapshots[i];
        g_auto(CommonCells) cells = COMMON_CELLS(step);
        g_autofree char *added = size_format(step->added_bytes);
        table_add(table, step->name, cells.id, step->image, added, cells.age, step->instruction,
                  NULL);
    }
}

static void tabulate_images(Table *table, const Tine__V1__ListResponse *listing)
{
    table_add(table, "NAME", "ID", "DISK", "ADDED", "AGE", "LABELS", NULL);
    for (size_t i = 0; i < listing->n_images; i++) {
        const Tine__V1__Image *image = listing->images[i];
        g_auto(CommonCells) cells = COMMON_CELLS(image);
        g_autofree char *disk = size_format(image->disk_bytes);
        g_autofree char *added = size_format(image->added_bytes);
        table_add(table, image->name, cells.id, disk, added, cells.age, cells.labels, NULL);
    }
}

static void tabulate_recordings(Table *table, const Tine__V1__ListResponse *listing)
{
    table_add(table, "NAME", "ID", "ADDED", "AGE", "COMMAND", "LABELS", NULL);
    for (size_t i = 0; i < listing->n_recordings; i++) {
        const Tine__V1__Recording *recording = listing->recordings[i];
        g_auto(CommonCells) cells = COMMON_CELLS(recording);
        g_autofree char *added = size_format(recording->added_bytes);
        table_add(table, recording->name, cells.id, added, cells.age,
                  recording->n_command ? recording->command[0] : "-", cells.labels, NULL);
    }
}

static Tine__V1__ListResponse *fetch(Invocation *invocation, Tine__V1__Kind kind, bool build_steps,
                                     GError **error)
{
    Tine__V1__ListRequest request = TINE__V1__LIST_REQUEST__INIT;
    request.build_steps = build_steps;
    request.kinds = &kind;
    request.n_kinds = kind != TINE__V1__KIND__KIND_UNSPECIFIED;
    invocation_put_pairs(invocation, &request.base, "labels", "label");
    return rpc_call(VMS, "List", &request.base, error);
}

/* Unspecified if `word` is no kind, in the singular or the plural. */
static Tine__V1__Kind kind_parse(const char *word)
{
    for (Tine__V1__Kind kind = TINE__V1__KIND__KIND_VM; kind <= TINE__V1__KIND__KIND_RECORDING;
         kind++) {
        const char *singular = enum_word(&tine__v1__kind__descriptor, kind);
        g_autofree char *plural = g_strconcat(singular, "s", NULL);
        if (g_str_equal(word, singular) || g_str_equal(word, plural))
            return kind;
    }
    return TINE__V1__KIND__KIND_UNSPECIFIED;
}

static void list_show(const Invocation *invocation, const Tine__V1__ListResponse *listing,
                      void (*tabulate)(Table *table, const Tine__V1__ListResponse *listing),
                      const void *items, size_t count)
{
    if (invocation_has(invocation, "json") || invocation_has(invocation, "quiet")) {
        result_print_all(invocation, items, count);
        return;
    }
    g_autoptr(Table) table = table_new();
    tabulate(table, listing);
    table_mark_headings(table);
    table_print(table);
}

static bool ls_run(Invocation *invocation, GError **error)
{
    const char *word = invocation->count ? invocation->arguments[0] : "vms";
    bool steps = g_str_equal(word, "steps") || g_str_equal(word, "step");
    Tine__V1__Kind kind = steps ? TINE__V1__KIND__KIND_SNAPSHOT : kind_parse(word);
    if (kind == TINE__V1__KIND__KIND_UNSPECIFIED)
        return invocation_misuse(invocation, error,
                                 "'%s' is not vms, snapshots, images, recordings or steps", word);
    auto_message Tine__V1__ListResponse *all = fetch(invocation, kind, steps, error);
    if (!all)
        return false;
    if (kind == TINE__V1__KIND__KIND_VM)
        list_show(invocation, all, tabulate_vms, all->vms, all->n_vms);
    else if (kind == TINE__V1__KIND__KIND_SNAPSHOT)
        list_show(invocation, all, steps ? tabulate_steps : tabulate_snapshots, all->snapshots,
                  all->n_snapshots);
    else if (kind == TINE__V1__KIND__KIND_RECORDING)
        list_show(invocation, all, tabulate_recordings, all->recordings, all->n_recordings);
    else
        list_show(invocation, all, tabulate_images, all->images, all->n_images);
    return true;
}

const Command command_ls = {
    .name = "ls",
    .arguments = "[vms|snapshots|images|recordings|steps]",
    .summary = "List VMs, snapshots, images, recordings or cached build steps",
    .example = "tine ls snapshots --label team=search",
    .options = OPTIONS(OPTION_LABEL("Only those with this label"),
                       OPTION("quiet", 'q', NULL, "Print only their names"), &option_json),
    .most_arguments = 1,
    .run = ls_run,
};

static bool inspect_run(Invocation *invocation, GError **error)
{
    auto_message Tine__V1__Resource *resource = rpc_inspect(invocation->arguments[0], error);
    if (resource)
        json_print(&resource->base);
    return resource != NULL;
}

const Command command_inspect = {
    .name = "inspect",
    .arguments = "REF",
    .summary = "Print all that is known of a VM, snapshot, image or recording",
    .example = "tine inspect image/base",
    .options = OPTIONS(&option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = inspect_run,
};

static bool tree_run(Invocation *invocation, GError **error)
{
    auto_message Tine__V1__Resource *focus =
        invocation->count ? rpc_inspect(invocation->arguments[0], error) : NULL;
    if (invocation->count && !focus)
        return false;
    auto_message Tine__V1__ListResponse *listing =
        fetch(invocation, TINE__V1__KIND__KIND_UNSPECIFIED, false, error);
    if (!listing)
        return false;

    g_autoptr(Lineage) lineage = lineage_new(listing, focus);
    if (invocation_has(invocation, "json")) {
        g_autoptr(GPtrArray) resources = lineage_list(lineage);
        json_print_array(resources->pdata, resources->len);
    } else {
        g_autofree char *drawing = lineage_draw(lineage);
        fputs(drawing, stdout);
    }
    return true;
}

const Command command_tree = {
    .name = "tree",
    .arguments = "[REF]",
    .summary = "Draw what descends from what, with sizes and pauses",
    .example = "tine tree dev",
    .options = OPTIONS(&option_json),
    .most_arguments = 1,
    .run = tree_run,
};

#include "grpc-api/server/calls/convert.h"

#include "cow-store/base/text.h"
#include "grpc-api/transport/message.h"

/* protobuf-c gives every map its own type of entry, so labels are reached through descriptors. */
typedef struct {
    ProtobufCMessage base;
    char *key;
    char *value;
} Label;

static const ProtobufCFieldDescriptor *labels_field(const ProtobufCMessage *message)
{
    return protobuf_c_message_descriptor_get_field_by_name(message->descriptor, "labels");
}

GHashTable *labels_from_api(const void *request)
{
    const ProtobufCFieldDescriptor *field = labels_field(request);
    Label **labels = G_STRUCT_MEMBER(Label **, request, field->offset);
    GHashTable *table = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < G_STRUCT_MEMBER(size_t, request, field->quantifier_offset); i++)
        g_hash_table_insert(table, labels[i]->key, labels[i]->value);
    return table;
}

static void labels_to_api(Record__Label *const *records, size_t count, ProtobufCMessage *message)
{
    const ProtobufCFieldDescriptor *field = labels_field(message);
    Label **labels = g_new(Label *, count);
    for (size_t i = 0; i < count; i++) {
        labels[i] = message_new(field->descriptor);
        labels[i]->key = text_to_api(records[i]->key);
        labels[i]->value = text_to_api(records[i]->value);
    }
    G_STRUCT_MEMBER(Label **, message, field->offset) = labels;
    G_STRUCT_MEMBER(size_t, message, field->quantifier_offset) = count;
}

char *text_to_api(const char *text)
{
    return g_utf8_make_valid(text, -1);
}

Tine__V1__Accelerator accelerator_to_api(Record__Accelerator accelerator)
{
    switch (accelerator) {
    case RECORD__ACCELERATOR__ACCELERATOR_KVM:
        return TINE__V1__ACCELERATOR__ACCELERATOR_KVM;
    case RECORD__ACCELERATOR__ACCELERATOR_TCG:
        return TINE__V1__ACCELERATOR__ACCELERATOR_TCG;
    default:
        return TINE__V1__ACCELERATOR__ACCELERATOR_UNSPECIFIED;
    }
}

bool accelerator_from_api(Tine__V1__Accelerator given, Record__Accelerator *accelerator,
                          GError **error)
{
    for (unsigned i = 0; i < record__accelerator__descriptor.n_values; i++) {
        *accelerator = record__accelerator__descriptor.values[i].value;
        if (accelerator_to_api(*accelerator) == given)
            return true;
    }
    return fail(error, TINE_ERROR_INVALID, "there is no accelerator number %d", (int)given);
}

bool kinds_from_api(const Tine__V1__Kind *given, size_t count, Kind *kinds, GError **error)
{
    *kinds = count == 0 ? KIND_ANY : 0;
    for (size_t i = 0; i < count; i++) {
        if (given[i] == TINE__V1__KIND__KIND_VM)
            *kinds |= KIND_VM;
        else if (given[i] == TINE__V1__KIND__KIND_SNAPSHOT)
            *kinds |= KIND_SNAPSHOT;
        else if (given[i] == TINE__V1__KIND__KIND_IMAGE)
            *kinds |= KIND_IMAGE;
        else if (given[i] == TINE__V1__KIND__KIND_RECORDING)
            *kinds |= KIND_RECORDING;
        else
            return fail(error, TINE_ERROR_INVALID, "there is no kind number %d", (int)given[i]);
    }
    return true;
}

static Tine__V1__VmState state_to_api(Record__State state)
{
    switch (state) {
    case RECORD__STATE__STATE_RUNNING:
        return TINE__V1__VM_STATE__VM_STATE_RUNNING;
    case RECORD__STATE__STATE_SUSPENDED:
        return TINE__V1__VM_STATE__VM_STATE_SUSPENDED;
    case RECORD__STATE__STATE_STOPPED:
        return TINE__V1__VM_STATE__VM_STATE_STOPPED;
    case RECORD__STATE__STATE_FAILED:
        return TINE__V1__VM_STATE__VM_STATE_FAILED;
    default:
        return TINE__V1__VM_STATE__VM_STATE_UNSPECIFIED;
    }
}

static Tine__V1__Machine *machine_to_api(const Record__Profile *profile)
{
    Tine__V1__Machine *machine = message_new(&tine__v1__machine__descriptor);
    machine->memory_bytes = profile->memory_bytes;
    machine->cpus = profile->cpus;
    machine->disk_bytes = profile->disk_bytes;
    machine->accelerator = accelerator_to_api(profile->accelerator);
    machine->machine_type = text_to_api(profile->machine_type);
    machine->cpu_model = text_to_api(profile->cpu_model);
    machine->nested = profile->nested;
    if (profile->cpu) {
        g_autofree char *features = text_to_api(profile->cpu->features);
        machine->cpu_vendor = text_to_api(profile->cpu->vendor);
        machine->cpu_features = g_strsplit(features, " ", -1);
        machine->n_cpu_features = g_strv_length(machine->cpu_features);
    }
    return machine;
}

Record__Policy policy_from_api(const Tine__V1__Policy *given)
{
    Record__Policy policy = RECORD__POLICY__INIT;
    if (given) {
        policy.allow = given->allow;
        policy.n_allow = given->n_allow;
        policy.secrets = given->secrets;
        policy.n_secrets = given->n_secrets;
        policy.pcap = given->pcap;
    }
    return policy;
}

char **texts_to_api(char *const *texts, size_t count, size_t *copied)
{
    char **copies = g_new(char *, count);
    for (*copied = 0; *copied < count; ++*copied)
        copies[*copied] = text_to_api(texts[*copied]);
    return copies;
}

static Tine__V1__Policy *policy_to_api(const Record__Policy *record)
{
    Tine__V1__Policy *policy = message_new(&tine__v1__policy__descriptor);
    if (record) {
        policy->allow = texts_to_api(record->allow, record->n_allow, &policy->n_allow);
        policy->secrets = texts_to_api(record->secrets, record->n_secrets, &policy->n_secrets);
        policy->pcap = record->pcap;
    }
    return policy;
}

Record__Schedule schedule_from_api(const Tine__V1__Schedule *given)
{
    Record__Schedule schedule = RECORD__SCHEDULE__INIT;
    if (given) {
        schedule.snapshot_every_ms = given->snapshot_every_ms;
        schedule.keep_last = given->keep_last;
        schedule.keep_for_ms = given->keep_for_ms;
        schedule.idle_suspend_ms = given->idle_suspend_ms;
        schedule.delete_after_ms = given->delete_after_ms;
    }
    return schedule;
}

static Tine__V1__Schedule *schedule_to_api(const Record__Schedule *record)
{
    Tine__V1__Schedule *schedule = message_new(&tine__v1__schedule__descriptor);
    if (record) {
        schedule->snapshot_every_ms = record->snapshot_every_ms;
        schedule->keep_last = record->keep_last;
        schedule->keep_for_ms = record->keep_for_ms;
        schedule->idle_suspend_ms = record->idle_suspend_ms;
        schedule->delete_after_ms = record->delete_after_ms;
    }
    return schedule;
}

static Tine__V1__Occasion occasion_to_api(Record__Occasion occasion)
{
    switch (occasion) {
    case RECORD__OCCASION__OCCASION_CHECKPOINT:
        return TINE__V1__OCCASION__OCCASION_CHECKPOINT;
    case RECORD__OCCASION__OCCASION_PERIODIC:
        return TINE__V1__OCCASION__OCCASION_PERIODIC;
    default:
        return TINE__V1__OCCASION__OCCASION_UNSPECIFIED;
    }
}

Tine__V1__Forward *forward_to_api(const Record__Forward *record)
{
    Tine__V1__Forward *forward = message_new(&tine__v1__forward__descriptor);
    forward->port = record->port;
    forward->address = text_to_api(record->address);
    forward->shared = record->shared;
    return forward;
}

Tine__V1__Vm *vm_to_api(Entry *entry)
{
    const Record__Vm *record = entry->vm;
    Tine__V1__Vm *vm = message_new(&tine__v1__vm__descriptor);
    vm->id = text_to_api(entry->id);
    vm->name = text_to_api(entry->name);
    vm->state = state_to_api(record->state);
    if (record->state == RECORD__STATE__STATE_RUNNING && record->run)
        vm->pid = record->run->pid;
    labels_to_api(entry->labels, entry->n_labels, &vm->base);
    vm->created_unix_ms = entry->created_unix_us / 1000;
    vm->machine = machine_to_api(record->profile);
    vm->image = text_to_api(entry->image_name);
    vm->image_id = text_to_api(entry->image_id);
    vm->last_console_lines = text_to_api(record->last_console_lines);
    vm->snapshot = text_to_api(entry->parent);
    vm->dozing = entry_is_dozing(entry);
    vm->failure = text_to_api(record->failure);
    vm->policy = policy_to_api(record->policy);
    vm->schedule = schedule_to_api(record->schedule);
    vm->delete_unix_ms = record->delete_unix_us / 1000;
    vm->forwards = g_new(Tine__V1__Forward *, record->n_forwards);
    for (; vm->n_forwards < record->n_forwards; vm->n_forwards++)
        vm->forwards[vm->n_forwards] = forward_to_api(record->forwards[vm->n_forwards]);
    return vm;
}

static char *root_hash_to_api(Entry *entry)
{
    if (!entry->evidence)
        return g_strdup("");
    PageId hash = page_id_of(entry->evidence->manifest.data, entry->evidence->manifest.len);
    return page_id_to_text(&hash);
}

Tine__V1__Snapshot *snapshot_to_api(Entry *entry)
{
    const Record__Snapshot *record = entry->snapshot;
    Tine__V1__Snapshot *snapshot = message_new(&tine__v1__snapshot__descriptor);
    snapshot->id = text_to_api(entry->id);
    snapshot->name = text_to_api(entry->name);
    snapshot->parent = text_to_api(entry->parent);
    snapshot->pause_ms = (double)record->pause_us / 1000;
    snapshot->added_bytes = record->added_bytes;
    snapshot->automatic = record->automatic;
    labels_to_api(entry->labels, entry->n_labels, &snapshot->base);
    snapshot->created_unix_ms = entry->created_unix_us / 1000;
    snapshot->machine = machine_to_api(record->profile);
    snapshot->image = text_to_api(entry->image_name);
    snapshot->image_id = text_to_api(entry->image_id);
    snapshot->vm_id = text_to_api(record->vm_id);
    snapshot->vm = text_to_api(record->vm_name);
    snapshot->has_memory = record->content->memory != NULL;
    snapshot->policy = policy_to_api(record->policy);
    snapshot->instruction = text_to_api(record->instruction);
    snapshot->occasion = occasion_to_api(record->occasion);
    snapshot->command = text_to_api(record->command);
    snapshot->bundle_root_hash = root_hash_to_api(entry);
    return snapshot;
}

static Tine__V1__ImageConfig *config_to_api(const Record__Config *record)
{
    Tine__V1__ImageConfig *config = message_new(&tine__v1__image_config__descriptor);
    if (!record)
        return config;
    config->environment =
        texts_to_api(record->environment, record->n_environment, &config->n_environment);
    config->directory = text_to_api(record->directory);
    config->user = text_to_api(record->user);
    config->entrypoint =
        texts_to_api(record->entrypoint, record->n_entrypoint, &config->n_entrypoint);
    config->command = texts_to_api(record->command, record->n_command, &config->n_command);
    config->exposed_ports =
        texts_to_api(record->exposed_ports, record->n_exposed_ports, &config->n_exposed_ports);
    labels_to_api(record->labels, record->n_labels, &config->base);
    return config;
}

Tine__V1__Image *image_to_api(Entry *entry)
{
    Tine__V1__Image *image = message_new(&tine__v1__image__descriptor);
    image->id = text_to_api(entry->id);
    image->name = text_to_api(entry->name);
    labels_to_api(entry->labels, entry->n_labels, &image->base);
    image->created_unix_ms = entry->created_unix_us / 1000;
    image->disk_bytes = entry->image->disk->size_bytes;
    image->added_bytes = entry->image->added_bytes;
    image->config = config_to_api(entry->image->boot->config);
    image->bundle_root_hash = root_hash_to_api(entry);
    image->prestart = entry->image->prestart;
    return image;
}

static char *hash_to_api(ProtobufCBinaryData hash)
{
    return hex_of_bytes(hash.data, hash.len);
}

Tine__V1__Outcome *outcome_to_api(const Record__Outcome *record)
{
    Tine__V1__Outcome *outcome = message_new(&tine__v1__outcome__descriptor);
    outcome->instructions = record->instructions;
    outcome->output_hash = hash_to_api(record->output_hash);
    outcome->output_bytes = record->output_bytes;
    outcome->memory_hash = hash_to_api(record->memory_hash);
    outcome->disk_hash = hash_to_api(record->disk_hash);
    outcome->status = record->status;
    outcome->timed_out = record->timed_out;
    return outcome;
}

Tine__V1__Recording *recording_to_api(Entry *entry)
{
    const Record__Recording *record = entry->recording;
    Tine__V1__Recording *recording = message_new(&tine__v1__recording__descriptor);
    recording->id = text_to_api(entry->id);
    recording->name = text_to_api(entry->name);
    recording->parent = text_to_api(entry->parent);
    labels_to_api(entry->labels, entry->n_labels, &recording->base);
    recording->created_unix_ms = entry->created_unix_us / 1000;
    recording->machine = machine_to_api(record->profile);
    recording->image = text_to_api(entry->image_name);
    recording->image_id = text_to_api(entry->image_id);
    recording->command = texts_to_api(record->command, record->n_command, &recording->n_command);
    recording->outcome = outcome_to_api(record->outcome);
    recording->duration_ms = record->duration_ms;
    recording->added_bytes = record->added_bytes;
    recording->qemu_version = text_to_api(record->qemu_version);
    recording->bundle_root_hash = root_hash_to_api(entry);
    return recording;
}

Tine__V1__Resource *resource_to_api(Entry *entry)
{
    Tine__V1__Resource *resource = message_new(&tine__v1__resource__descriptor);
    if (entry_kind(entry) == KIND_VM) {
        resource->kind_case = TINE__V1__RESOURCE__KIND_VM;
        resource->vm = vm_to_api(entry);
    } else if (entry_kind(entry) == KIND_SNAPSHOT) {
        resource->kind_case = TINE__V1__RESOURCE__KIND_SNAPSHOT;
        resource->snapshot = snapshot_to_api(entry);
    } else if (entry_kind(entry) == KIND_RECORDING) {
        resource->kind_case = TINE__V1__RESOURCE__KIND_RECORDING;
        resource->recording = recording_to_api(entry);
    } else {
        resource->kind_case = TINE__V1__RESOURCE__KIND_IMAGE;
        resource->image = image_to_api(entry);
    }
    return resource;
}

Tine__V1__ListResponse *list_to_api(GPtrArray *entries, bool build_steps)
{
    Tine__V1__ListResponse *list = message_new(&tine__v1__list_response__descriptor);
    list->vms = g_new(Tine__V1__Vm *, entries->len);
    list->snapshots = g_new(Tine__V1__Snapshot *, entries->len);
    list->images = g_new(Tine__V1__Image *, entries->len);
    list->recordings = g_new(Tine__V1__Recording *, entries->len);
    for (unsigned i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        if (entry_kind(entry) == KIND_VM)
            list->vms[list->n_vms++] = vm_to_api(entry);
        else if (entry_kind(entry) == KIND_IMAGE)
            list->images[list->n_images++] = image_to_api(entry);
        else if (entry_kind(entry) == KIND_RECORDING)
            list->recordings[list->n_recordings++] = recording_to_api(entry);
        else if (build_steps == (*entry->snapshot->build_key != '\0'))
            list->snapshots[list->n_snapshots++] = snapshot_to_api(entry);
    }
    return list;
}

static Tine__V1__BundlePart *part_to_api(const EntryPart *record)
{
    Tine__V1__BundlePart *part = message_new(&tine__v1__bundle_part__descriptor);
    part->name = g_strdup(record->name);
    part->size_bytes = record->tree.size_bytes;
    return part;
}

static Tine__V1__Ancestor *ancestor_to_api(const Record__Ancestor *record)
{
    Tine__V1__Ancestor *ancestor = message_new(&tine__v1__ancestor__descriptor);
    ancestor->id = text_to_api(record->id);
    ancestor->name = text_to_api(record->name);
    ancestor->vm = text_to_api(record->vm_name);
    ancestor->created_unix_ms = record->created_unix_us / 1000;
    return ancestor;
}

Tine__V1__Bundle *bundle_to_api(const Bundle *bundle)
{
    Tine__V1__Bundle *summary = message_new(&tine__v1__bundle__descriptor);
    summary->root_hash = page_id_to_text(&bundle->root_hash);
    summary->content = resource_to_api(bundle->entry);
    summary->base_name = text_to_api(bundle->base ? bundle->base->name : "");
    summary->size_bytes = bundle->size_bytes;

    g_autoptr(GArray) parts = entry_list_parts(bundle->entry);
    summary->n_parts = parts->len;
    summary->parts = g_new(Tine__V1__BundlePart *, parts->len);
    for (size_t i = 0; i < parts->len; i++)
        summary->parts[i] = part_to_api(&g_array_index(parts, EntryPart, i));

    const Record__Evidence *evidence = bundle->entry->evidence;
    summary->n_lineage = evidence->n_lineage;
    summary->lineage = g_new(Tine__V1__Ancestor *, evidence->n_lineage);
    for (size_t i = 0; i < evidence->n_lineage; i++)
        summary->lineage[i] = ancestor_to_api(evidence->lineage[i]);
    return summary;
}

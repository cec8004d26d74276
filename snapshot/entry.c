#include "snapshot/entry.h"

#include "cow-store/base/id.h"
#include "snapshot/content.h"

/* What an Entry pointer leads to: a counted copy of the top of an unpacked message. */
typedef struct {
    Record__Entry top;
    Record__Entry *unpacked;
    Pin *pin;
} Box;

static bool tree_is_whole(const Record__Tree *tree)
{
    return tree && tree->root.len == PAGE_ID_BYTES;
}

static bool boot_is_whole(const Record__Boot *boot)
{
    return boot && tree_is_whole(boot->kernel) && tree_is_whole(boot->initramfs);
}

static bool profile_is_whole(const Record__Profile *profile)
{
    return profile && boot_is_whole(profile->boot);
}

static bool content_is_whole(const Record__Content *content)
{
    if (!content || !tree_is_whole(content->disk) ||
        (content->network && !tree_is_whole(content->network)))
        return false;
    return !content->memory || (tree_is_whole(content->memory) && tree_is_whole(content->devices));
}

static bool vm_is_whole(const Record__Vm *vm)
{
    if (!profile_is_whole(vm->profile))
        return false;
    if (vm->state == RECORD__STATE__STATE_RUNNING)
        return !vm->content && vm->run && id_is_valid(vm->run->id) && id_is_valid(vm->disk_id);
    return vm->content ? content_is_whole(vm->content) : id_is_valid(vm->disk_id);
}

static bool recording_is_whole(const Record__Recording *recording)
{
    const Record__Outcome *outcome = recording->outcome;
    return profile_is_whole(recording->profile) && content_is_whole(recording->content) &&
           recording->content->memory && tree_is_whole(recording->log) && outcome &&
           outcome->output_hash.len == PAGE_ID_BYTES && outcome->memory_hash.len == PAGE_ID_BYTES &&
           outcome->disk_hash.len == PAGE_ID_BYTES;
}

static bool entry_is_whole(const Record__Entry *entry)
{
    switch (entry->kind_case) {
    case RECORD__ENTRY__KIND_VM:
        return vm_is_whole(entry->vm);
    case RECORD__ENTRY__KIND_SNAPSHOT:
        return profile_is_whole(entry->snapshot->profile) &&
               content_is_whole(entry->snapshot->content);
    case RECORD__ENTRY__KIND_IMAGE:
        return boot_is_whole(entry->image->boot) && tree_is_whole(entry->image->disk);
    case RECORD__ENTRY__KIND_RECORDING:
        return recording_is_whole(entry->recording);
    default:
        return false;
    }
}

Entry *entry_parse(const void *data, size_t size, GError **error)
{
    Record__Entry *unpacked = record__entry__unpack(NULL, size, data);
    if (!unpacked || !id_is_valid(unpacked->id) || !entry_is_whole(unpacked)) {
        record__entry__free_unpacked(unpacked, NULL);
        fail(error, TINE_ERROR_DAMAGED, "the record is malformed or incomplete");
        return NULL;
    }
    Box *box = g_atomic_rc_box_new(Box);
    *box = (Box){.top = *unpacked, .unpacked = unpacked};
    return &box->top;
}

GBytes *entry_serialize(const Record__Entry *entry)
{
    uint8_t *data = g_malloc(record__entry__get_packed_size(entry));
    return g_bytes_new_take(data, record__entry__pack(entry, data));
}

Entry *entry_ref(Entry *entry)
{
    return g_atomic_rc_box_acquire((Record__Entry *)entry);
}

static void box_clear(void *data)
{
    Box *box = data;
    g_clear_pointer(&box->pin, pin_free);
    record__entry__free_unpacked(box->unpacked, NULL);
}

void entry_unref(Entry *entry)
{
    g_atomic_rc_box_release_full((Record__Entry *)entry, box_clear);
}

/* The messages that a field holds, if any. */
static const ProtobufCMessage *const *field_messages(const ProtobufCMessage *message,
                                                     const ProtobufCFieldDescriptor *field,
                                                     size_t *count)
{
    const void *value = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    *count = 0;
    if (field->type != PROTOBUF_C_TYPE_MESSAGE ||
        (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)quantifier != field->id))
        return NULL;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *count = *(const size_t *)quantifier;
        return *(const ProtobufCMessage *const *const *)value;
    }
    *count = *(const void *const *)value != NULL;
    return value;
}

/* Follows the schema, so that no new field can be forgotten. False if it met unknown fields. */
static bool find_parts(const ProtobufCMessage *message, const char *name, GArray *parts)
{
    const ProtobufCMessageDescriptor *schema = message->descriptor;
    if (schema == &record__tree__descriptor && tree_is_whole((const Record__Tree *)message)) {
        EntryPart part = {name, tree_from_record((const Record__Tree *)message)};
        g_array_append_val(parts, part);
    }
    bool known = message->n_unknown_fields == 0;
    for (size_t i = 0, count; i < schema->n_fields; i++) {
        const ProtobufCMessage *const *inner = field_messages(message, &schema->fields[i], &count);
        for (size_t j = 0; j < count; j++)
            known &= find_parts(inner[j], schema->fields[i].name, parts);
    }
    return known;
}

GArray *entry_list_parts(Entry *entry)
{
    GArray *parts = g_array_new(false, false, sizeof(EntryPart));
    find_parts(&entry->base, NULL, parts);
    return parts;
}

GArray *entry_parts_to_trees(const GArray *parts)
{
    GArray *trees = g_array_sized_new(false, false, sizeof(Tree), parts->len);
    for (size_t i = 0; i < parts->len; i++)
        g_array_append_val(trees, g_array_index(parts, EntryPart, i).tree);
    return trees;
}

GArray *entry_list_trees(Entry *entry)
{
    g_autoptr(GArray) parts = entry_list_parts(entry);
    return entry_parts_to_trees(parts);
}

bool entry_has_unknown_fields(Entry *entry)
{
    g_autoptr(GArray) parts = g_array_new(false, false, sizeof(EntryPart));
    return !find_parts(&entry->base, NULL, parts);
}

void entry_pin(Entry *entry, Store *store)
{
    g_autoptr(GArray) trees = entry_list_trees(entry);
    ((Box *)entry)->pin = pin_new(store, (const Tree *)trees->data, trees->len);
}

GPtrArray *entry_array_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)entry_unref);
}

bool entry_is_running(const Record__Entry *vm)
{
    return vm->vm->state == RECORD__STATE__STATE_RUNNING;
}

bool entry_is_dozing(const Record__Entry *vm)
{
    return vm->vm->idled || vm->vm->hibernated;
}

Kind entry_kind(const Record__Entry *entry)
{
    switch (entry->kind_case) {
    case RECORD__ENTRY__KIND_VM:
        return KIND_VM;
    case RECORD__ENTRY__KIND_SNAPSHOT:
        return KIND_SNAPSHOT;
    case RECORD__ENTRY__KIND_RECORDING:
        return KIND_RECORDING;
    default:
        return KIND_IMAGE;
    }
}

const char *kind_describe(Kind kinds)
{
    static const char *const words[KIND_ANY + 1] = {
        [KIND_VM] = "VM",
        [KIND_SNAPSHOT] = "snapshot",
        [KIND_IMAGE] = "image",
        [KIND_VM | KIND_SNAPSHOT] = "VM or snapshot",
        [KIND_VM | KIND_IMAGE] = "VM or image",
        [KIND_SNAPSHOT | KIND_IMAGE] = "snapshot or image",
        [KIND_VM | KIND_SNAPSHOT | KIND_IMAGE] = "VM, snapshot or image",
        [KIND_RECORDING] = "recording",
        [KIND_VM | KIND_RECORDING] = "VM or recording",
        [KIND_SNAPSHOT | KIND_RECORDING] = "snapshot or recording",
        [KIND_IMAGE | KIND_RECORDING] = "image or recording",
        [KIND_ANY & ~KIND_VM] = "snapshot, image or recording",
        [KIND_ANY & ~KIND_SNAPSHOT] = "VM, image or recording",
        [KIND_ANY & ~KIND_IMAGE] = "VM, snapshot or recording",
        [KIND_ANY] = "VM, snapshot, image or recording",
    };
    return words[kinds];
}

const char *state_describe(Record__State state)
{
    switch (state) {
    case RECORD__STATE__STATE_RUNNING:
        return "running";
    case RECORD__STATE__STATE_SUSPENDED:
        return "suspended";
    case RECORD__STATE__STATE_STOPPED:
        return "stopped";
    default:
        return "failed";
    }
}

#include "snapshot/bundle/manifest.h"

#include "cow-store/base/id.h"
#include "snapshot/label.h"
#include "snapshot/name.h"
#include "snapshot/profile.h"

#define MIB (UINT64_C(1) << 20)
/* The family whose devices a profile's version stands for. */
#define MACHINE_TYPE_PREFIX "pc-i440fx-"

enum {
    /* As the kernel has it. */
    MAX_COMMAND_LINE_BYTES = 2047,
    /* Of a config or a recording's command, which every listing of the entry repeats. */
    MAX_DESCRIPTION_BYTES = 512 * 1024,
};

/* The engine reads these whole into memory, and a few bytes of a bundle can stand for any size. */
static const struct {
    const char *name;
    uint64_t max_bytes;
} part_limits[] = {
    {"devices", 64 * MIB},     {"network", 16 * MIB}, {"kernel", 256 * MIB},
    {"initramfs", 1024 * MIB}, {"audit", 1024 * MIB}, {"capture", 1024 * MIB},
    {"log", 512 * MIB},
};

static void copy_recording(Record__Recording *copy, const Record__Recording *recording)
{
    copy->version = recording->version;
    copy->profile = recording->profile;
    copy->content = recording->content;
    copy->log = recording->log;
    copy->outcome = recording->outcome;
    copy->nonce = recording->nonce;
    copy->stream = recording->stream;
    copy->command = recording->command;
    copy->n_command = recording->n_command;
    copy->qemu_version = recording->qemu_version;
    copy->duration_ms = recording->duration_ms;
}

/* Fields are copied by name, so that one which is added later is not exported by accident. */
void portable_entry_init(PortableEntry *portable, Entry *entry)
{
    *portable = (PortableEntry){RECORD__ENTRY__INIT, RECORD__SNAPSHOT__INIT, RECORD__IMAGE__INIT,
                                RECORD__RECORDING__INIT};
    Record__Entry *copy = &portable->entry;
    copy->id = entry->id;
    copy->name = entry->name;
    copy->labels = entry->labels;
    copy->n_labels = entry->n_labels;
    copy->created_unix_us = entry->created_unix_us;
    copy->image_name = entry->image_name;
    copy->evidence = entry->evidence;
    copy->kind_case = entry->kind_case;
    if (entry_kind(entry) == KIND_IMAGE) {
        copy->image = &portable->image;
        copy->image->boot = entry->image->boot;
        copy->image->disk = entry->image->disk;
        copy->image->prestart = entry->image->prestart;
    } else if (entry_kind(entry) == KIND_SNAPSHOT) {
        copy->snapshot = &portable->snapshot;
        copy->snapshot->profile = entry->snapshot->profile;
        copy->snapshot->content = entry->snapshot->content;
        copy->snapshot->pause_us = entry->snapshot->pause_us;
        copy->snapshot->vm_name = entry->snapshot->vm_name;
        copy->snapshot->needs_identity = entry->snapshot->needs_identity;
    } else if (entry_kind(entry) == KIND_RECORDING) {
        copy->recording = &portable->recording;
        copy_recording(copy->recording, entry->recording);
    } else {
        copy->kind_case = RECORD__ENTRY__KIND__NOT_SET;
    }
}

static bool fail_malformed(GError **error, const char *what)
{
    return fail(error, TINE_ERROR_DAMAGED, "its %s is malformed", what);
}

static bool check_size(const ProtobufCMessage *message, const char *what, GError **error)
{
    return protobuf_c_message_get_packed_size(message) <= MAX_DESCRIPTION_BYTES ||
           fail(error, TINE_ERROR_DAMAGED, "its %s is too large", what);
}

static bool check_boot(const Record__Boot *boot, GError **error)
{
    if (boot->config && !check_size(&boot->config->base, "config", error))
        return false;
    size_t length = 0;
    while (g_ascii_isprint(boot->command_line[length]))
        length++;
    return (!boot->command_line[length] && length <= MAX_COMMAND_LINE_BYTES) ||
           fail_malformed(error, "kernel command line");
}

static bool check_machine(const Record__Profile *profile, const Record__Content *content,
                          GError **error)
{
    if (!profile_check(profile, error) || !check_boot(profile->boot, error))
        return false;
    return (g_str_has_prefix(profile->machine_type, MACHINE_TYPE_PREFIX) &&
            content->disk->size_bytes == profile->disk_bytes &&
            (!content->memory || content->memory->size_bytes == profile->memory_bytes)) ||
           fail_malformed(error, "machine profile");
}

static bool check_kind(Entry *entry, GError **error)
{
    if (entry_kind(entry) == KIND_SNAPSHOT)
        return check_machine(entry->snapshot->profile, entry->snapshot->content, error);
    if (entry_kind(entry) == KIND_RECORDING)
        return check_size(&entry->recording->base, "command", error) &&
               check_machine(entry->recording->profile, entry->recording->content, error);
    return check_boot(entry->image->boot, error) &&
           (entry->image->disk->size_bytes > 0 || fail_malformed(error, "disk"));
}

static bool check_parts(Entry *entry, GError **error)
{
    g_autoptr(GArray) parts = entry_list_parts(entry);
    for (size_t i = 0; i < parts->len; i++) {
        const EntryPart *part = &g_array_index(parts, EntryPart, i);
        for (size_t j = 0; j < G_N_ELEMENTS(part_limits); j++)
            if (g_str_equal(part->name, part_limits[j].name) &&
                part->tree.size_bytes > part_limits[j].max_bytes)
                return fail(error, TINE_ERROR_DAMAGED, "its part '%s' is too large", part->name);
    }
    return true;
}

static bool is_name_or_empty(const char *text)
{
    return !*text || name_check(text, NULL);
}

static bool lineage_is_sound(Entry *entry)
{
    const Record__Evidence *evidence = entry->evidence;
    for (size_t i = 0; i < evidence->n_lineage; i++) {
        const Record__Ancestor *ancestor = evidence->lineage[i];
        if (!id_is_valid(ancestor->id) || !name_check(ancestor->name, NULL) ||
            !is_name_or_empty(ancestor->vm_name))
            return false;
    }
    return evidence->n_lineage <= MANIFEST_MAX_ANCESTORS && is_name_or_empty(entry->image_name) &&
           (entry_kind(entry) != KIND_SNAPSHOT || is_name_or_empty(entry->snapshot->vm_name));
}

static bool check_naming(Entry *entry, GError **error)
{
    if (!lineage_is_sound(entry))
        return fail_malformed(error, "lineage");
    g_autoptr(GHashTable) labels = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < entry->n_labels; i++) {
        if (i > 0 && strcmp(entry->labels[i - 1]->key, entry->labels[i]->key) >= 0)
            return fail_malformed(error, "list of labels");
        g_hash_table_insert(labels, entry->labels[i]->key, entry->labels[i]->value);
    }
    return name_check(entry->name, error) && labels_check(labels, error);
}

static bool evidence_is_whole(const Record__Evidence *evidence)
{
    return evidence && evidence->manifest.len == 0 &&
           (!evidence->audit || evidence->audit->root.len == PAGE_ID_BYTES) &&
           (!evidence->capture || evidence->capture->root.len == PAGE_ID_BYTES);
}

static bool check_form(Entry *entry, GBytes *bytes, GError **error)
{
    if (entry_has_unknown_fields(entry))
        return fail(error, TINE_ERROR_UNSUPPORTED, "it was written by a newer Tine");
    PortableEntry portable;
    portable_entry_init(&portable, entry);
    g_autoptr(GBytes) allowed = entry_serialize(&portable.entry);
    return (g_bytes_equal(allowed, bytes) && evidence_is_whole(entry->evidence)) ||
           fail(error, TINE_ERROR_DAMAGED, "its manifest has what no bundle may bring");
}

Entry *manifest_parse(GBytes *bytes, GError **error)
{
    g_autoptr(Entry) entry =
        entry_parse(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), NULL);
    if (!entry) {
        fail_malformed(error, "manifest");
        return NULL;
    }
    return check_form(entry, bytes, error) && check_naming(entry, error) &&
                   check_kind(entry, error) && check_parts(entry, error)
               ? g_steal_pointer(&entry)
               : NULL;
}

#include "grpc-api/clients/common/output/difference.h"

#include <string.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/transport/message.h"

/* The first two columns. */
static void describe_change(GString *text, Tine__V1__Change change, const char *kind)
{
    Colour colour = change == TINE__V1__CHANGE__CHANGE_ADDED     ? COLOUR_GOOD
                    : change == TINE__V1__CHANGE__CHANGE_REMOVED ? COLOUR_BAD
                                                                 : COLOUR_WARNING;
    g_autofree char *word =
        g_strdup_printf("%-8s", enum_word(&tine__v1__change__descriptor, change));
    g_autofree char *painted = colour_paint(stdout, colour, word);
    g_string_append_printf(text, "%s %-8s ", painted, kind);
}

static void describe_attributes(GString *text, const Tine__V1__FileDifference *file)
{
    for (size_t i = 0; i < file->n_attributes; i++) {
        const Tine__V1__AttributeDifference *attribute = file->attributes[i];
        g_autofree char *name = text_escape(attribute->name.data, attribute->name.len);
        g_string_append_printf(text, "  (%s %s)", name,
                               enum_word(&tine__v1__change__descriptor, attribute->change));
    }
}

static char *describe_type(const Tine__V1__FileInfo *info, const char *device)
{
    const char *type = *device ? device : enum_word(&tine__v1__file_type__descriptor, info->type);
    return text_escape(type, strlen(type));
}

static void describe_status(GString *text, const Tine__V1__FileDifference *file)
{
    const Tine__V1__FileInfo *before = file->before, *after = file->after;
    g_autofree char *old_type = describe_type(before, file->device_before);
    g_autofree char *new_type = describe_type(after, file->device_after);
    if (!g_str_equal(old_type, new_type))
        g_string_append_printf(text, "  (%s to %s)", old_type, new_type);
    if (before->type != after->type)
        return;
    bool same_owner = before->uid == after->uid && before->gid == after->gid;
    if (file->content_differs &&
        (before->mode != after->mode || !same_owner || file->n_attributes > 0))
        g_string_append_printf(text, "  (content)");
    if (before->mode != after->mode)
        g_string_append_printf(text, "  (mode %o to %o)", before->mode, after->mode);
    if (!same_owner)
        g_string_append_printf(text, "  (owner %u:%u to %u:%u)", before->uid, before->gid,
                               after->uid, after->gid);
}

/* Says what changed, unless it is only the content. */
static void describe_file(GString *text, const Tine__V1__FileDifference *file)
{
    const Tine__V1__FileInfo *info = file->after ?: file->before;
    bool is_folder = info && info->type == TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY;
    g_autofree char *path = text_escape(file->path.data, file->path.len);
    describe_change(text, file->change, "file");
    g_string_append_printf(text, "%s%s", path, is_folder && file->path.len > 1 ? "/" : "");
    if (file->before && file->after)
        describe_status(text, file);
    if (file->after)
        describe_attributes(text, file);
    g_string_append_c(text, '\n');
}

char *difference_describe(const Tine__V1__Difference *difference)
{
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < difference->n_files; i++)
        describe_file(text, difference->files[i]);
    for (size_t i = 0; i < difference->n_processes; i++) {
        const Tine__V1__ProcessDifference *process = difference->processes[i];
        g_autofree char *command = text_escape(process->command.data, process->command.len);
        describe_change(text, process->change, "process");
        g_string_append_printf(text, "%d %s\n", process->pid, command);
    }
    for (size_t i = 0; i < difference->n_ports; i++) {
        const Tine__V1__PortDifference *port = difference->ports[i];
        bool is_ipv6 = strchr(port->address, ':');
        g_autofree char *line = g_strdup_printf(is_ipv6 ? "%s [%s]:%u" : "%s %s:%u", port->protocol,
                                                port->address, port->port);
        g_autofree char *escaped = text_escape(line, strlen(line));
        describe_change(text, port->change, "port");
        g_string_append_printf(text, "%s\n", escaped);
    }
    g_autofree char *memory = size_format(difference->memory_bytes);
    g_autofree char *disk = size_format(difference->disk_bytes);
    g_string_append_printf(text, "%s of memory and %s of disk differ", memory, disk);
    return g_string_free(text, false);
}

/* Unpacking concatenated protobuf messages merges them. */
bool difference_append_part(const void *part, void *data, GError **error)
{
    GString *packed = data;
    size_t start = packed->len;
    g_string_set_size(packed, start + protobuf_c_message_get_packed_size(part));
    protobuf_c_message_pack(part, (uint8_t *)packed->str + start);
    return true;
}

Tine__V1__Difference *difference_unpack(const GString *packed, GError **error)
{
    return (void *)message_unpack(&tine__v1__difference__descriptor, (const uint8_t *)packed->str,
                                  packed->len, error);
}

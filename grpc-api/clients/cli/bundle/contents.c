#include "grpc-api/clients/cli/bundle/contents.h"

#include <fcntl.h>
#include <stdio.h>

#include "cow-store/base/scope.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/output/text.h"

enum {
    ANCESTORS_SHOWN = 5
};

int bundle_open_file(const char *path, GError **error)
{
    auto_fd int fd = g_str_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        fail_errno(error, "cannot open %s", path);
    else if (isatty(fd))
        fail(error, TINE_ERROR_INVALID, "a bundle cannot come from a terminal");
    else
        return g_steal_fd(&fd);
    return -1;
}

/* NULL unless the message has a field of that name. */
static const void *field_of(const ProtobufCMessage *message, const char *name)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    return field ? G_STRUCT_MEMBER(void *, message, field->offset) : NULL;
}

static void add_content(Table *table, const Tine__V1__Resource *resource)
{
    const ProtobufCFieldDescriptor *kind =
        resource ? protobuf_c_message_descriptor_get_field(resource->base.descriptor,
                                                           resource->kind_case)
                 : NULL;
    if (!kind)
        return;
    const ProtobufCMessage *content = field_of(&resource->base, kind->name);
    table_add(table, kind->name, field_of(content, "name"), NULL);
    const Tine__V1__Machine *machine = field_of(content, "machine");
    if (!machine)
        return;
    g_autofree char *text =
        g_strdup_printf("%s, %u x %s, %s", machine->machine_type, machine->cpus, machine->cpu_model,
                        enum_word(&tine__v1__accelerator__descriptor, machine->accelerator));
    table_add(table, "machine", text, NULL);
}

static void add_lineage(Table *table, const Tine__V1__Bundle *bundle)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < MIN(bundle->n_lineage, ANCESTORS_SHOWN); i++)
        g_string_append_printf(text, "%s%s", i > 0 ? ", " : "", bundle->lineage[i]->name);
    if (bundle->n_lineage > ANCESTORS_SHOWN)
        g_string_append_printf(text, " and %zu more", bundle->n_lineage - ANCESTORS_SHOWN);
    if (text->len > 0)
        table_add(table, "lineage", text->str, NULL);
}

void bundle_describe(const Tine__V1__Bundle *bundle)
{
    g_autoptr(Table) table = table_new();
    table_add(table, "root hash", bundle->root_hash, NULL);
    add_content(table, bundle->content);
    add_lineage(table, bundle);
    for (size_t i = 0; i < bundle->n_parts; i++)
        table_add_size(table, bundle->parts[i]->name, bundle->parts[i]->size_bytes);
    table_add_size(table, "as a file", bundle->size_bytes);
    g_autofree char *text = table_format(table);
    fputs(text, stderr);
    if (*bundle->base_name)
        text_report("it leaves out what '%s' holds, which its receiver must have",
                    bundle->base_name);
}

void bundle_print(const Tine__V1__Bundle *bundle, bool as_json)
{
    if (as_json) {
        json_print(&bundle->base);
        return;
    }
    bundle_describe(bundle);
    text_print(bundle->root_hash);
}

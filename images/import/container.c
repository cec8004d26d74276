#include "images/import/container.h"

#include "images/import/digest.h"
#include "images/import/manifest.h"
#include "images/rootfs/unpack.h"

/* `content_digest` is of the layer uncompressed. */
static bool take_layer(Members *members, const Blob *blob, const char *content_digest,
                       Rootfs *rootfs, Allowance *allowance, Task *task, const char *step,
                       GError **error)
{
    Slice slice;
    task_report(task, step, 0, 0);
    g_autoptr(Digest) digest = digest_new(content_digest, error);
    if (!digest || !blob_open(members, blob, &slice, error))
        return false;
    g_autoptr(Decoder) decoder = decoder_new(slice, allowance, task, step);
    decoder_observe(decoder, digest_add, digest);
    return rootfs_unpack(rootfs, decoder, ARCHIVE_OF_LAYER, error) && digest_finish(digest, error);
}

static bool take_layers(Members *members, const Manifest *manifest, Rootfs *rootfs,
                        Allowance *allowance, Task *task, GError **error)
{
    JsonNode *digests = document_get(document_get(manifest->config, "rootfs"), "diff_ids");
    unsigned count = manifest->layers->len;
    if (!document_get(manifest->config, "rootfs"))
        return fail(error, TINE_ERROR_INVALID,
                    "it is no container image: its config has no rootfs");
    if (document_count(digests) != count)
        return fail(error, TINE_ERROR_INVALID, "its manifest has %u layers, and its config %u",
                    count, document_count(digests));
    for (unsigned i = 0; i < count; i++) {
        g_autofree char *step = g_strdup_printf("Unpacking layer %u of %u", i + 1, count);
        if (!take_layer(members, &g_array_index(manifest->layers, Blob, i),
                        document_text(document_at(digests, i)), rootfs, allowance, task, step,
                        error))
            return fail_context(error, "layer %u", i + 1);
    }
    return true;
}

/* Every string of a record is valid UTF-8. */
static char *text_copy(const char *text)
{
    return g_utf8_make_valid(text, -1);
}

static char **texts_copy(JsonNode *array, size_t *count)
{
    char **texts = g_new(char *, document_count(array));
    for (*count = 0; *count < document_count(array); (*count)++)
        texts[*count] = text_copy(document_text(document_at(array, (unsigned)*count)));
    return texts;
}

static void take_environment(Record__Config *config, JsonNode *variables)
{
    config->environment = g_new(char *, document_count(variables));
    for (unsigned i = 0; i < document_count(variables); i++) {
        const char *variable = document_text(document_at(variables, i));
        if (*variable != '=' && strchr(variable, '='))
            config->environment[config->n_environment++] = text_copy(variable);
    }
}

static void take_metadata(Record__Config *config, JsonNode *settings)
{
    g_autoptr(GList) ports = document_keys(document_get(settings, "ExposedPorts"));
    config->exposed_ports = g_new(char *, g_list_length(ports));
    for (const GList *port = ports; port; port = port->next)
        config->exposed_ports[config->n_exposed_ports++] = text_copy(port->data);

    JsonNode *labels = document_get(settings, "Labels");
    g_autoptr(GList) keys = document_keys(labels);
    config->labels = g_new(Record__Label *, g_list_length(keys));
    for (const GList *key = keys; key; key = key->next) {
        Record__Label *label = config->labels[config->n_labels++] = g_new(Record__Label, 1);
        record__label__init(label);
        label->key = text_copy(key->data);
        label->value = text_copy(document_field(labels, key->data));
    }
}

static Record__Config *config_new(JsonNode *settings)
{
    Record__Config *config = g_new(Record__Config, 1);
    record__config__init(config);
    g_autofree char *directory = text_copy(document_field(settings, "WorkingDir"));
    config->directory = *directory ? g_canonicalize_filename(directory, "/") : g_strdup("");
    config->user = text_copy(document_field(settings, "User"));
    config->entrypoint = texts_copy(document_get(settings, "Entrypoint"), &config->n_entrypoint);
    config->command = texts_copy(document_get(settings, "Cmd"), &config->n_command);
    take_environment(config, document_get(settings, "Env"));
    take_metadata(config, settings);
    return config;
}

Record__Config *container_read(Members *members, const char *tag, Rootfs *rootfs,
                               Allowance *allowance, Task *task, GError **error)
{
    g_auto(Manifest) manifest = {0};
    if (!manifest_choose(members, tag, &manifest, error) ||
        !take_layers(members, &manifest, rootfs, allowance, task, error))
        return NULL;
    return config_new(document_get(manifest.config, "config"));
}

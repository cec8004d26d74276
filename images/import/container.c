/* A container image comes as an OCI layout or as a `docker save` archive. Each has its own way to
 * list its images, and both lead to a config and a list of layers, which a Manifest holds. The
 * layers are then unpacked in order, and each is checked against the config's digest of its
 * uncompressed content. */
#include "images/import/container.h"

#include <jansson.h>
#include <openssl/evp.h>

#include "cow-store/base/file.h"
#include "cow-store/base/text.h"
#include "images/formats/json.h"
#include "images/rootfs/decoder.h"
#include "images/rootfs/unpack.h"
#include "snapshot/name.h"

#define DOCKER_MANIFEST "manifest.json"
#define OCI_INDEX "index.json"

enum {
    MAX_DOCUMENT_BYTES = 4 << 20,
    CHUNK_BYTES = 256 * 1024,
    MAX_NESTED_INDEXES = 4,
    MAX_LISTED_BYTES = 200,
    SHA256_LENGTH = 64,
};

/* JSON
 *
 * A document may have any shape. What is missing, or of another type, reads as empty. */

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* Jansson limits the nesting to 2,048 levels. Integers are read as reals, so that a large one is no
 * error, and a string is used only up to its first NUL. */
static json_t *document_load(Slice slice, GError **error)
{
    if (slice.size_bytes > MAX_DOCUMENT_BYTES) {
        fail(error, TINE_ERROR_INVALID, "it is JSON of more than 4 MiB");
        return NULL;
    }
    g_autofree char *text = g_malloc(slice.size_bytes);
    if (!file_read_at(slice.fd, text, slice.size_bytes, slice.offset)) {
        fail_errno(error, "cannot read it");
        return NULL;
    }
    json_t *root = untrusted_json_parse(text, slice.size_bytes, JSON_DECODE_INT_AS_REAL);
    if (!root)
        fail(error, TINE_ERROR_INVALID, "it is not valid JSON");
    return root;
}

static const char *string_of(const json_t *value)
{
    return json_string_value(value) ?: "";
}

static const char *string_field(const json_t *object, const char *key)
{
    return string_of(json_object_get(object, key));
}

/* Free with g_list_free(). */
static GList *sorted_keys(json_t *object)
{
    GList *keys = NULL;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        keys = g_list_prepend(keys, (void *)json_object_iter_key(at));
    return g_list_sort(keys, (GCompareFunc)strcmp);
}

/* Digests, such as `sha256:HEX` */

typedef struct {
    EVP_MD_CTX *context;
    char *expected;
} Digest;

/* Begins checking data against `expected`, which must be a well-formed SHA-256 or SHA-512. */
static Digest *digest_new(const char *expected, GError **error)
{
    if (!g_regex_match_simple("^sha(256:[0-9a-f]{64}|512:[0-9a-f]{128})\\z", expected, G_REGEX_RAW,
                              0)) {
        g_autofree char *quoted = name_quote(expected);
        fail(error, TINE_ERROR_INVALID, "%s is no SHA-256 or SHA-512 digest", quoted);
        return NULL;
    }
    Digest *digest = g_new(Digest, 1);
    *digest = (Digest){EVP_MD_CTX_new(), g_strdup(expected)};
    EVP_DigestInit(digest->context,
                   g_str_has_prefix(expected, "sha256") ? EVP_sha256() : EVP_sha512());
    return digest;
}

static void digest_free(Digest *digest)
{
    EVP_MD_CTX_free(digest->context);
    g_free(digest->expected);
    g_free(digest);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Digest, digest_free)

/* A callback for decoder_observe(). */
static void digest_add(const void *data, size_t size, void *digest)
{
    EVP_DigestUpdate(((Digest *)digest)->context, data, size);
}

static bool digest_finish(Digest *digest, GError **error)
{
    uint8_t bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal(digest->context, bytes, &size);
    g_autofree char *hex = hex_of_bytes(bytes, size);
    return g_str_equal(hex, strchr(digest->expected, ':') + 1) ||
           fail(error, TINE_ERROR_INVALID, "it is damaged: it does not match its digest %s",
                digest->expected);
}

static bool digest_check_slice(const char *expected, Slice slice, GError **error)
{
    g_autoptr(Digest) digest = digest_new(expected, error);
    if (!digest)
        return false;
    g_autofree void *buffer = g_malloc(CHUNK_BYTES);
    for (uint64_t done = 0; done < slice.size_bytes; done += CHUNK_BYTES) {
        size_t size = MIN(slice.size_bytes - done, CHUNK_BYTES);
        if (!file_read_at(slice.fd, buffer, size, slice.offset + done))
            return fail_errno(error, "cannot read it");
        digest_add(buffer, size, digest);
    }
    return digest_finish(digest, error);
}

/* Blobs */

typedef struct {
    char *member;
    char *digest; /* of the member as it is stored; NULL where the format has none */
} Blob;

typedef struct {
    json_t *config; /* checked against its digest, and for linux/amd64 */
    GArray *layers; /* Blobs, lowest first */
} Manifest;

static void blob_clear(void *data)
{
    Blob *blob = data;
    g_free(blob->member);
    g_free(blob->digest);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Blob, blob_clear)

static void manifest_clear(Manifest *manifest)
{
    g_clear_pointer(&manifest->config, json_decref);
    g_clear_pointer(&manifest->layers, g_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Manifest, manifest_clear)

/* Finds the blob and checks its digest. */
static bool blob_open(Members *members, const Blob *blob, Slice *slice, GError **error)
{
    g_autoptr(Digest) well_formed = blob->digest ? digest_new(blob->digest, error) : NULL;
    return (well_formed || !blob->digest) && members_find(members, blob->member, slice, error) &&
           (!blob->digest || digest_check_slice(blob->digest, *slice, error));
}

static json_t *blob_load(Members *members, const Blob *blob, const char *role, GError **error)
{
    Slice slice;
    json_t *node = blob_open(members, blob, &slice, error) ? document_load(slice, error) : NULL;
    if (!node)
        fail_context(error, "its %s", role);
    return node;
}

/* Choosing an image */

/* A tag is an image's whole name, or its end from a slash or a colon on. */
static bool tag_matches(const char *name, const char *tag)
{
    return g_str_has_suffix(name, tag) &&
           (g_str_equal(name, tag) || strchr("/:", name[strlen(name) - strlen(tag) - 1]));
}

static void list_add(GString *list, const char *item)
{
    g_autofree char *quoted = name_quote(item);
    if (*item && list->len < MAX_LISTED_BYTES && !strstr(list->str, quoted))
        g_string_append_printf(list, "%s%s", list->len ? ", " : "", quoted);
}

static json_t *fail_choice(const char *tag, bool several, const GString *tags, GError **error)
{
    g_autofree char *quoted = name_quote(tag);
    const char *known = tags->len ? tags->str : "none";
    if (several)
        fail(error, TINE_ERROR_INVALID, "it has several images; choose with --tag (its tags: %s)",
             known);
    else if (*tag)
        fail(error, TINE_ERROR_NOT_FOUND, "it has no image tagged %s (its tags: %s)", quoted,
             known);
    else
        fail(error, TINE_ERROR_INVALID, "it lists no image");
    return NULL;
}

/* From a config, or the platform of a descriptor. One that names no platform fits. */
static bool platform_fits(json_t *platform, GString *others)
{
    const char *system = string_field(platform, "os");
    const char *architecture = string_field(platform, "architecture");
    if ((!*system || g_str_equal(system, "linux")) &&
        (!*architecture || g_str_equal(architecture, "amd64")))
        return true;
    g_autofree char *other = g_strconcat(system, "/", architecture, NULL);
    list_add(others, other);
    return false;
}

static bool fail_platform(const GString *others, GError **error)
{
    return fail(error, TINE_ERROR_UNSUPPORTED, "it is for %s, and Tine runs only linux/amd64",
                others->str);
}

/* An OCI layout */

static Blob blob_of_descriptor(json_t *descriptor)
{
    const char *digest = string_field(descriptor, "digest");
    return (Blob){g_strdelimit(g_strconcat("blobs/", digest, NULL), ":", '/'), g_strdup(digest)};
}

/* Of the descriptors that have one name, the first that fits is taken. */
static json_t *choose_descriptor(json_t *index, const char *tag, GError **error)
{
    json_t *descriptors = json_object_get(index, "manifests"), *chosen = NULL;
    const char *chosen_name = NULL;
    bool several = false;
    g_autoptr(GString) tags = g_string_new(NULL);
    g_autoptr(GString) platforms = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(descriptors); i++) {
        json_t *descriptor = json_array_get(descriptors, i);
        json_t *annotations = json_object_get(descriptor, "annotations");
        const char *name = string_field(annotations, "org.opencontainers.image.ref.name");
        list_add(tags, name);
        if ((*tag && !tag_matches(name, tag) &&
             !tag_matches(string_field(annotations, "io.containerd.image.name"), tag)) ||
            !platform_fits(json_object_get(descriptor, "platform"), platforms))
            continue;
        if (!chosen) {
            chosen = descriptor;
            chosen_name = name;
        } else if (!g_str_equal(string_field(descriptor, "digest"),
                                string_field(chosen, "digest"))) {
            several |= !g_str_equal(name, chosen_name) || !json_object_get(descriptor, "platform");
        }
    }
    if (!chosen && platforms->len > 0) {
        fail_platform(platforms, error);
        return NULL;
    }
    return chosen && !several ? chosen : fail_choice(tag, several, tags, error);
}

static bool choose_oci(Members *members, const char *tag, Blob *config, GArray *layers,
                       GError **error)
{
    g_autoptr(json_t) node = blob_load(members, &(Blob){.member = OCI_INDEX}, "index", error);
    for (int depth = 0; node && (depth == 0 || json_object_get(node, "manifests")); depth++) {
        if (depth > MAX_NESTED_INDEXES)
            return fail(error, TINE_ERROR_INVALID, "its indexes are nested too deeply");
        json_t *descriptor = choose_descriptor(node, depth == 0 ? tag : "", error);
        if (!descriptor)
            return false;
        g_auto(Blob) blob = blob_of_descriptor(descriptor);
        json_decref(node);
        node = blob_load(members, &blob, "manifest", error);
    }
    if (!node)
        return false;
    *config = blob_of_descriptor(json_object_get(node, "config"));
    json_t *descriptors = json_object_get(node, "layers");
    for (size_t i = 0; i < json_array_size(descriptors); i++) {
        Blob layer = blob_of_descriptor(json_array_get(descriptors, i));
        g_array_append_val(layers, layer);
    }
    return true;
}

/* A `docker save` archive */

static json_t *choose_saved_image(json_t *images, const char *tag, GError **error)
{
    json_t *chosen = NULL;
    unsigned count = 0;
    g_autoptr(GString) tags = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(images); i++) {
        json_t *names = json_object_get(json_array_get(images, i), "RepoTags");
        bool wanted = !*tag;
        for (size_t j = 0; j < json_array_size(names); j++) {
            const char *name = string_of(json_array_get(names, j));
            list_add(tags, name);
            wanted = wanted || tag_matches(name, tag);
        }
        if (wanted && count++ == 0)
            chosen = json_array_get(images, i);
    }
    return count == 1 ? chosen : fail_choice(tag, count > 1, tags, error);
}

static bool choose_saved(Members *members, const char *tag, Blob *config, GArray *layers,
                         GError **error)
{
    g_autoptr(json_t) images =
        blob_load(members, &(Blob){.member = DOCKER_MANIFEST}, "manifest", error);
    json_t *image = images ? choose_saved_image(images, tag, error) : NULL;
    if (!image)
        return false;
    /* Each tool that writes this format names the config after its digest, but in its own way. */
    config->member = g_strdup(string_field(image, "Config"));
    g_autofree char *name = g_path_get_basename(config->member);
    const char *hex = g_str_has_prefix(name, "sha256:") ? name + strlen("sha256:") : name;
    if (strspn(hex, "0123456789abcdef") == SHA256_LENGTH)
        config->digest = g_strdup_printf("sha256:%.*s", SHA256_LENGTH, hex);

    json_t *names = json_object_get(image, "Layers");
    for (size_t i = 0; i < json_array_size(names); i++) {
        Blob layer = {.member = g_strdup(string_of(json_array_get(names, i)))};
        g_array_append_val(layers, layer);
    }
    return true;
}

/* `tag` may be empty if there is only one image. Clear the result even after a failure. */
static bool manifest_choose(Members *members, const char *tag, Manifest *manifest, GError **error)
{
    manifest->layers = g_array_new(false, false, sizeof(Blob));
    g_array_set_clear_func(manifest->layers, blob_clear);
    /* Docker writes both a manifest.json and an OCI index, and its index may list images that it
     * left out. */
    bool saved = members_have(members, DOCKER_MANIFEST) || !members_have(members, "oci-layout");
    g_auto(Blob) config = {0};
    if (!(saved ? choose_saved : choose_oci)(members, tag, &config, manifest->layers, error))
        return false;
    manifest->config = blob_load(members, &config, "config", error);
    g_autoptr(GString) platform = g_string_new(NULL);
    return manifest->config &&
           (platform_fits(manifest->config, platform) || fail_platform(platform, error));
}

/* Layers */

/* `content_digest` is of the layer uncompressed. */
static bool take_layer(Members *members, const Blob *blob, const char *content_digest,
                       Rootfs *rootfs, UnpackLimit *limit, Task *task, const char *step,
                       GError **error)
{
    Slice slice;
    task_report(task, step, 0, 0);
    g_autoptr(Digest) digest = digest_new(content_digest, error);
    if (!digest || !blob_open(members, blob, &slice, error))
        return false;
    g_autoptr(Decoder) decoder = decoder_new(slice, limit, task, step);
    decoder_observe(decoder, digest_add, digest);
    return rootfs_unpack(rootfs, decoder, ARCHIVE_OF_LAYER, error) && digest_finish(digest, error);
}

static bool take_layers(Members *members, const Manifest *manifest, Rootfs *rootfs,
                        UnpackLimit *limit, Task *task, GError **error)
{
    json_t *digests = json_object_get(json_object_get(manifest->config, "rootfs"), "diff_ids");
    unsigned count = manifest->layers->len;
    if (!json_object_get(manifest->config, "rootfs"))
        return fail(error, TINE_ERROR_INVALID,
                    "it is no container image: its config has no rootfs");
    if (json_array_size(digests) != count)
        return fail(error, TINE_ERROR_INVALID, "its manifest has %u layers, and its config %zu",
                    count, json_array_size(digests));
    for (unsigned i = 0; i < count; i++) {
        g_autofree char *step = g_strdup_printf("Unpacking layer %u of %u", i + 1, count);
        if (!take_layer(members, &g_array_index(manifest->layers, Blob, i),
                        string_of(json_array_get(digests, i)), rootfs, limit, task, step, error))
            return fail_context(error, "layer %u", i + 1);
    }
    return true;
}

/* The config */

static char **strings_copy(json_t *array, size_t *count)
{
    char **strings = g_new(char *, json_array_size(array));
    for (*count = 0; *count < json_array_size(array); (*count)++)
        strings[*count] = g_strdup(string_of(json_array_get(array, *count)));
    return strings;
}

static void take_environment(Record__Config *config, json_t *variables)
{
    config->environment = g_new(char *, json_array_size(variables));
    for (size_t i = 0; i < json_array_size(variables); i++) {
        const char *variable = string_of(json_array_get(variables, i));
        if (*variable != '=' && strchr(variable, '='))
            config->environment[config->n_environment++] = g_strdup(variable);
    }
}

static void take_metadata(Record__Config *config, json_t *settings)
{
    g_autoptr(GList) ports = sorted_keys(json_object_get(settings, "ExposedPorts"));
    config->exposed_ports = g_new(char *, g_list_length(ports));
    for (const GList *port = ports; port; port = port->next)
        config->exposed_ports[config->n_exposed_ports++] = g_strdup(port->data);

    json_t *labels = json_object_get(settings, "Labels");
    g_autoptr(GList) keys = sorted_keys(labels);
    config->labels = g_new(Record__Label *, g_list_length(keys));
    for (const GList *key = keys; key; key = key->next) {
        Record__Label *label = config->labels[config->n_labels++] = g_new(Record__Label, 1);
        record__label__init(label);
        label->key = g_strdup(key->data);
        label->value = g_strdup(string_field(labels, key->data));
    }
}

static Record__Config *config_new(json_t *settings)
{
    Record__Config *config = g_new(Record__Config, 1);
    record__config__init(config);
    const char *directory = string_field(settings, "WorkingDir");
    config->directory = *directory ? g_canonicalize_filename(directory, "/") : g_strdup("");
    config->user = g_strdup(string_field(settings, "User"));
    config->entrypoint =
        strings_copy(json_object_get(settings, "Entrypoint"), &config->n_entrypoint);
    config->command = strings_copy(json_object_get(settings, "Cmd"), &config->n_command);
    take_environment(config, json_object_get(settings, "Env"));
    take_metadata(config, settings);
    return config;
}

Record__Config *container_read(Members *members, const char *tag, Rootfs *rootfs,
                               UnpackLimit *limit, Task *task, GError **error)
{
    g_auto(Manifest) manifest = {0};
    if (!manifest_choose(members, tag, &manifest, error) ||
        !take_layers(members, &manifest, rootfs, limit, task, error))
        return NULL;
    return config_new(json_object_get(manifest.config, "config"));
}

#include "images/import/manifest.h"

#include "images/import/digest.h"
#include "snapshot/name.h"

#define DOCKER_MANIFEST "manifest.json"
#define OCI_INDEX "index.json"

enum {
    MAX_NESTED_INDEXES = 4,
    MAX_LISTED_BYTES = 200,
    SHA256_LENGTH = 64,
};

static void blob_clear(void *data)
{
    Blob *blob = data;
    g_free(blob->member);
    g_free(blob->digest);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Blob, blob_clear)

void manifest_clear(Manifest *manifest)
{
    g_clear_pointer(&manifest->config, json_node_unref);
    g_clear_pointer(&manifest->layers, g_array_unref);
}

bool blob_open(Members *members, const Blob *blob, Slice *slice, GError **error)
{
    g_autoptr(Digest) well_formed = blob->digest ? digest_new(blob->digest, error) : NULL;
    return (well_formed || !blob->digest) && members_find(members, blob->member, slice, error) &&
           (!blob->digest || digest_check_slice(blob->digest, *slice, error));
}

static JsonNode *blob_load(Members *members, const Blob *blob, const char *role, GError **error)
{
    Slice slice;
    JsonNode *node = blob_open(members, blob, &slice, error) ? document_load(slice, error) : NULL;
    if (!node)
        fail_context(error, "its %s", role);
    return node;
}

/* Choosing */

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

static JsonNode *fail_choice(const char *tag, bool several, const GString *tags, GError **error)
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

/* From a config, or the platform of a descriptor. One that does not say will do. */
static bool platform_fits(JsonNode *platform, GString *others)
{
    const char *system = document_field(platform, "os");
    const char *architecture = document_field(platform, "architecture");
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

/* OCI */

static Blob blob_of_descriptor(JsonNode *descriptor)
{
    const char *digest = document_field(descriptor, "digest");
    return (Blob){g_strdelimit(g_strconcat("blobs/", digest, NULL), ":", '/'), g_strdup(digest)};
}

/* Of the descriptors that have one name, the first that fits is taken. */
static JsonNode *choose_descriptor(JsonNode *index, const char *tag, GError **error)
{
    JsonNode *descriptors = document_get(index, "manifests"), *chosen = NULL;
    const char *chosen_name = NULL;
    bool several = false;
    g_autoptr(GString) tags = g_string_new(NULL);
    g_autoptr(GString) platforms = g_string_new(NULL);
    for (unsigned i = 0; i < document_count(descriptors); i++) {
        JsonNode *descriptor = document_at(descriptors, i);
        JsonNode *annotations = document_get(descriptor, "annotations");
        const char *name = document_field(annotations, "org.opencontainers.image.ref.name");
        list_add(tags, name);
        if ((*tag && !tag_matches(name, tag) &&
             !tag_matches(document_field(annotations, "io.containerd.image.name"), tag)) ||
            !platform_fits(document_get(descriptor, "platform"), platforms))
            continue;
        if (!chosen) {
            chosen = descriptor;
            chosen_name = name;
        } else if (!g_str_equal(document_field(descriptor, "digest"),
                                document_field(chosen, "digest"))) {
            several |= !g_str_equal(name, chosen_name) || !document_get(descriptor, "platform");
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
    g_autoptr(JsonNode) node = blob_load(members, &(Blob){.member = OCI_INDEX}, "index", error);
    for (int depth = 0; node && (depth == 0 || document_get(node, "manifests")); depth++) {
        if (depth > MAX_NESTED_INDEXES)
            return fail(error, TINE_ERROR_INVALID, "its indexes are nested too deeply");
        JsonNode *descriptor = choose_descriptor(node, depth == 0 ? tag : "", error);
        if (!descriptor)
            return false;
        g_auto(Blob) blob = blob_of_descriptor(descriptor);
        json_node_unref(node);
        node = blob_load(members, &blob, "manifest", error);
    }
    if (!node)
        return false;
    *config = blob_of_descriptor(document_get(node, "config"));
    JsonNode *descriptors = document_get(node, "layers");
    for (unsigned i = 0; i < document_count(descriptors); i++) {
        Blob layer = blob_of_descriptor(document_at(descriptors, i));
        g_array_append_val(layers, layer);
    }
    return true;
}

/* docker save */

static JsonNode *choose_saved_image(JsonNode *images, const char *tag, GError **error)
{
    JsonNode *chosen = NULL;
    unsigned count = 0;
    g_autoptr(GString) tags = g_string_new(NULL);
    for (unsigned i = 0; i < document_count(images); i++) {
        JsonNode *names = document_get(document_at(images, i), "RepoTags");
        bool wanted = !*tag;
        for (unsigned j = 0; j < document_count(names); j++) {
            const char *name = document_text(document_at(names, j));
            list_add(tags, name);
            wanted = wanted || tag_matches(name, tag);
        }
        if (wanted && count++ == 0)
            chosen = document_at(images, i);
    }
    return count == 1 ? chosen : fail_choice(tag, count > 1, tags, error);
}

static bool choose_saved(Members *members, const char *tag, Blob *config, GArray *layers,
                         GError **error)
{
    g_autoptr(JsonNode) images =
        blob_load(members, &(Blob){.member = DOCKER_MANIFEST}, "manifest", error);
    JsonNode *image = images ? choose_saved_image(images, tag, error) : NULL;
    if (!image)
        return false;
    /* Its makers all name the config after its digest, each in another way. */
    config->member = g_strdup(document_field(image, "Config"));
    g_autofree char *name = g_path_get_basename(config->member);
    const char *hex = g_str_has_prefix(name, "sha256:") ? name + strlen("sha256:") : name;
    if (strspn(hex, "0123456789abcdef") == SHA256_LENGTH)
        config->digest = g_strdup_printf("sha256:%.*s", SHA256_LENGTH, hex);

    JsonNode *names = document_get(image, "Layers");
    for (unsigned i = 0; i < document_count(names); i++) {
        Blob layer = {.member = g_strdup(document_text(document_at(names, i)))};
        g_array_append_val(layers, layer);
    }
    return true;
}

bool manifest_choose(Members *members, const char *tag, Manifest *manifest, GError **error)
{
    manifest->layers = g_array_new(false, false, sizeof(Blob));
    g_array_set_clear_func(manifest->layers, blob_clear);
    /* Docker writes both, and its index may list images that it left out. */
    bool saved = members_have(members, DOCKER_MANIFEST) || !members_have(members, "oci-layout");
    g_auto(Blob) config = {0};
    if (!(saved ? choose_saved : choose_oci)(members, tag, &config, manifest->layers, error))
        return false;
    manifest->config = blob_load(members, &config, "config", error);
    g_autoptr(GString) platform = g_string_new(NULL);
    return manifest->config &&
           (platform_fits(manifest->config, platform) || fail_platform(platform, error));
}

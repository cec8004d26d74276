#include "snapshot/bundle/bundle.h"

#include <unistd.h>

#include "snapshot/bundle/manifest.h"
#include "snapshot/bundle/stream.h"
#include "snapshot/content.h"
#include "snapshot/name.h"

enum {
    MAX_SECTION_BYTES = 2 << 20,
    MAX_BASE_TREES = 64,
};

void bundle_free(Bundle *bundle)
{
    g_clear_pointer(&bundle->manifest, g_bytes_unref);
    g_clear_pointer(&bundle->entry, entry_unref);
    record__base__free_unpacked(bundle->base, NULL);
    g_free(bundle);
}

static bool base_is_whole(const Record__Base *base)
{
    for (size_t i = 0; base && i < base->n_trees; i++)
        if (base->trees[i]->root.len != PAGE_ID_BYTES)
            return false;
    return base && base->n_trees > 0 && base->n_trees <= MAX_BASE_TREES &&
           name_check(base->name, NULL);
}

/* From the two sections that come before the pack. */
static Bundle *bundle_new(GBytes *manifest, GBytes *base, GError **error)
{
    g_autoptr(Bundle) bundle = g_new0(Bundle, 1);
    bundle->manifest = g_bytes_ref(manifest);
    bundle->root_hash = page_id_of(g_bytes_get_data(manifest, NULL), g_bytes_get_size(manifest));
    bundle->entry = manifest_parse(manifest, error);
    if (!bundle->entry)
        return NULL;
    if (g_bytes_get_size(base) == 0)
        return g_steal_pointer(&bundle);
    bundle->base = record__base__unpack(NULL, g_bytes_get_size(base), g_bytes_get_data(base, NULL));
    if (base_is_whole(bundle->base))
        return g_steal_pointer(&bundle);
    fail(error, TINE_ERROR_DAMAGED, "what it says of its base is malformed");
    return NULL;
}

static Pack pack_of(const GArray *trees, const ObjectSet *base, Task *task, const char *step)
{
    return (Pack){(const Tree *)(void *)trees->data, trees->len, base, task, step};
}

/* The base */

/* The entry's evidence is left out, since it is a record in one home, and a tree in another. */
static GArray *list_base_trees(Entry *entry)
{
    Record__Entry bare = *entry;
    bare.evidence = NULL;
    return entry_list_trees(&bare);
}

static GBytes *describe_base(Entry *entry)
{
    if (!entry)
        return g_bytes_new(NULL, 0);
    g_autoptr(GArray) trees = list_base_trees(entry);
    g_autofree Record__Tree *records = g_new(Record__Tree, trees->len);
    g_autofree Record__Tree **pointers = g_new(Record__Tree *, trees->len);
    for (size_t i = 0; i < trees->len; i++) {
        records[i] = tree_to_record(&g_array_index(trees, Tree, i));
        pointers[i] = &records[i];
    }
    Record__Base base = RECORD__BASE__INIT;
    base.name = entry->name;
    base.trees = pointers;
    base.n_trees = trees->len;
    uint8_t *packed = g_malloc(record__base__get_packed_size(&base));
    return g_bytes_new_take(packed, record__base__pack(&base, packed));
}

bool bundle_fits_base(const Bundle *bundle, Entry *entry)
{
    g_autoptr(GArray) trees = list_base_trees(entry);
    for (size_t i = 0; i < bundle->base->n_trees; i++) {
        Tree wanted = tree_from_record(bundle->base->trees[i]);
        if (i >= trees->len || !tree_equal(&wanted, &g_array_index(trees, Tree, i)))
            return false;
    }
    return true;
}

/* The set is empty for a bundle without a base. */
static ObjectSet *read_base_objects(const Bundle *bundle, Store *store, Task *task, GError **error)
{
    Tree trees[MAX_BASE_TREES];
    size_t count = bundle->base ? bundle->base->n_trees : 0;
    for (size_t i = 0; i < count; i++)
        trees[i] = tree_from_record(bundle->base->trees[i]);
    return object_set_of_trees(store, trees, count, task, error);
}

/* Writing */

static bool write_section(BundleWriter *writer, GBytes *section, GError **error)
{
    size_t size = g_bytes_get_size(section);
    if (size > MAX_SECTION_BYTES)
        return fail(error, TINE_ERROR_EXHAUSTED, "its manifest is larger than 2 MiB");
    return bundle_writer_write(&(uint32_t){GUINT32_TO_LE(size)}, sizeof(uint32_t), writer, error) &&
           bundle_writer_write(g_bytes_get_data(section, NULL), size, writer, error);
}

Bundle *bundle_write(Store *store, GBytes *manifest, Entry *base, PackWrite write, void *data,
                     Task *task, GError **error)
{
    g_autoptr(GBytes) base_section = describe_base(base);
    g_autoptr(Bundle) bundle = bundle_new(manifest, base_section, error);
    g_autoptr(ObjectSet) base_objects =
        bundle ? read_base_objects(bundle, store, task, error) : NULL;
    if (!base_objects)
        return NULL;
    g_autoptr(GArray) trees = entry_list_trees(bundle->entry);
    Pack pack = pack_of(trees, base_objects, task, "Writing the bundle");
    g_autoptr(BundleWriter) writer = bundle_writer_new(write, data);
    return write_section(writer, manifest, error) && write_section(writer, base_section, error) &&
                   pack_write(&pack, store, bundle_writer_write, writer, error) &&
                   bundle_writer_finish(writer, &bundle->size_bytes, error)
               ? g_steal_pointer(&bundle)
               : NULL;
}

/* Reading */

static GBytes *read_section(BundleReader *reader, GError **error)
{
    uint32_t size;
    if (!bundle_reader_read(&size, sizeof size, reader, error))
        return NULL;
    size = GUINT32_FROM_LE(size);
    if (size > MAX_SECTION_BYTES) {
        fail(error, TINE_ERROR_DAMAGED, "its manifest is larger than 2 MiB");
        return NULL;
    }
    g_autofree void *section = g_malloc(size);
    return bundle_reader_read(section, size, reader, error)
               ? g_bytes_new_take(g_steal_pointer(&section), size)
               : NULL;
}

static Bundle *read_content(BundleReader *reader, const ObjectSet *base_objects, Ingest *ingest,
                            Task *task, GError **error)
{
    g_autoptr(GBytes) manifest = read_section(reader, error);
    g_autoptr(GBytes) base = manifest ? read_section(reader, error) : NULL;
    g_autoptr(Bundle) bundle = base ? bundle_new(manifest, base, error) : NULL;
    if (!bundle)
        return NULL;
    g_autoptr(GArray) trees = entry_list_trees(bundle->entry);
    Pack pack =
        pack_of(trees, base_objects, task, ingest ? "Storing the bundle" : "Checking the bundle");
    bool left_out;
    if (!pack_read(&pack, bundle_reader_read, reader, ingest, &left_out, error) ||
        !bundle_reader_expect_end(reader, error))
        return NULL;
    if (bundle->base || !left_out)
        return g_steal_pointer(&bundle);
    fail(error, TINE_ERROR_DAMAGED, "a page is missing");
    return NULL;
}

Bundle *bundle_verify(int fd, Task *task, GError **error)
{
    g_autoptr(BundleReader) reader = bundle_reader_new(fd, task, error);
    if (!reader)
        return NULL;
    g_autoptr(GError) cause = NULL;
    g_autoptr(Bundle) bundle = read_content(reader, NULL, NULL, task, &cause);
    /* A wrong checksum explains whatever else is wrong. */
    uint64_t size_bytes;
    if (!bundle_reader_verify(reader, &size_bytes, error))
        return NULL;
    if (bundle)
        bundle->size_bytes = size_bytes;
    else
        g_propagate_error(error, g_steal_pointer(&cause));
    return g_steal_pointer(&bundle);
}

bool bundle_check_hash(const Bundle *bundle, const char *expected, GError **error)
{
    g_autofree char *actual = page_id_to_text(&bundle->root_hash);
    return !*expected || g_ascii_strcasecmp(actual, expected) == 0 ||
           fail(error, TINE_ERROR_DAMAGED, "its root hash is %s, and not the one that was expected",
                actual);
}

static bool read_again(int fd, const ObjectSet *base_objects, Ingest *ingest, Task *task,
                       GError **error)
{
    if (lseek(fd, 0, SEEK_SET) < 0)
        return fail_errno(error, "cannot read it again");
    g_autoptr(BundleReader) reader = bundle_reader_new(fd, task, error);
    g_autoptr(Bundle) same =
        reader ? read_content(reader, base_objects, ingest, task, error) : NULL;
    return same != NULL;
}

bool bundle_load(const Bundle *bundle, int fd, Store *store, Ingest *ingest, Task *task,
                 GError **error)
{
    /* A large ingest commits as it goes, so it gets nothing until all is known to be there. */
    g_autoptr(ObjectSet) base_objects = read_base_objects(bundle, store, task, error);
    return base_objects && (!bundle->base || read_again(fd, base_objects, NULL, task, error)) &&
           read_again(fd, base_objects, ingest, task, error);
}

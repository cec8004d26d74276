/* Bundles between stores, and bundles that lie. */
#include <fcntl.h>
#include <sys/mman.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/records.h"
#include "snapshot/bundle/bundle.h"
#include "snapshot/bundle/manifest.h"
#include "snapshot/bundle/stream.h"
#include "snapshot/content.h"
#include "snapshot/profile.h"
#include "tests/unit/cow-store/fixture.h"

#define FIRST_ROOT_HASH "532e82f7eecfb928320d53f58c80ed7522565d517564340a81c943a159496882"

enum {
    KERNEL_BYTES = 5000
};

/* A snapshot's manifest, for a test to change before it is packed. */
typedef struct {
    Content content;
    Tree kernel;
    Record__Tree kernel_record;
    ContentDraft content_draft;
    Record__Boot boot;
    Record__Profile profile;
    Record__Snapshot snapshot;
    Record__Evidence evidence;
    Record__Entry entry;
} Sample;

static Tree put_sparse(Fixture *fixture, uint64_t size_bytes, const char *text)
{
    uint8_t pages[3][PAGE_BYTES] = {0};
    for (size_t i = 0; i < 3; i++)
        g_strlcpy((char *)pages[i], i == 1 ? text : "repeated", PAGE_BYTES);
    Tree empty = tree_empty(size_bytes);
    uint64_t numbers[] = {0, 17, size_bytes / PAGE_BYTES - 1};
    return fixture_update(fixture, &empty, numbers, pages, 3);
}

static void sample_init(Sample *sample, Fixture *fixture, const char *in_memory)
{
    char kernel[KERNEL_BYTES];
    memset(kernel, 'k', sizeof kernel);
    *sample = (Sample){
        .content = {put_sparse(fixture, 3 * MIB, "disk"), put_sparse(fixture, 128 * MIB, in_memory),
                    fixture_put(fixture, "qemu", 4)},
        .kernel = fixture_put(fixture, kernel, sizeof kernel),
        .boot = RECORD__BOOT__INIT,
        .profile = RECORD__PROFILE__INIT,
        .snapshot = RECORD__SNAPSHOT__INIT,
        .evidence = RECORD__EVIDENCE__INIT,
        .entry = RECORD__ENTRY__INIT,
    };
    sample->kernel_record = tree_to_record(&sample->kernel);
    sample->boot.kernel = sample->boot.initramfs = &sample->kernel_record;
    sample->profile.version = 1;
    sample->profile.memory_bytes = sample->content.memory.size_bytes;
    sample->profile.cpus = 1;
    sample->profile.disk_bytes = sample->content.disk.size_bytes;
    sample->profile.accelerator = RECORD__ACCELERATOR__ACCELERATOR_TCG;
    sample->profile.machine_type = "pc-i440fx-7.2";
    sample->profile.cpu_model = "Westmere";
    sample->profile.boot = &sample->boot;
    sample->snapshot.profile = &sample->profile;
    sample->snapshot.content = content_to_record(&sample->content, &sample->content_draft);
    sample->entry.id = "0123456789abcdef0123456789abcdef";
    sample->entry.name = "sample";
    sample->entry.evidence = &sample->evidence;
    sample->entry.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
    sample->entry.snapshot = &sample->snapshot;
}

static bool append(const void *bytes, size_t size, void *array, GError **error)
{
    g_byte_array_append(array, bytes, size);
    return true;
}

static GByteArray *write_bundle(Fixture *fixture, Entry *entry, Entry *base)
{
    GByteArray *file = g_byte_array_new();
    g_autoptr(GBytes) manifest = entry_serialize(entry);
    g_autoptr(Bundle) bundle = NULL;
    assert_ok((bundle = bundle_write(fixture->store, manifest, base, append, file, NULL, &error)));
    g_assert_cmpuint(bundle->size_bytes, ==, file->len);
    return file;
}

static int file_of(const void *bytes, size_t size)
{
    int fd = memfd_create("bundle", 0);
    g_assert_true(file_write_at(fd, bytes, size, 0));
    return fd;
}

static bool import_file(Fixture *fixture, int fd, GError **error)
{
    g_autoptr(Bundle) bundle = bundle_verify(fd, NULL, error);
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    return bundle && bundle_load(bundle, fd, fixture->store, ingest, NULL, error) &&
           records_commit(fixture->store, NULL, ingest, error);
}

static bool import(Fixture *fixture, const GByteArray *file, GError **error)
{
    auto_fd int fd = file_of(file->data, file->len);
    return import_file(fixture, fd, error);
}

static void assert_same_content(Fixture *from, Fixture *to, Entry *entry)
{
    g_autoptr(GArray) trees = entry_list_trees(entry);
    g_assert_cmpuint(trees->len, ==, 5);
    for (const Tree *tree = (Tree *)(void *)trees->data, *end = tree + trees->len; tree < end;
         tree++)
        for (uint64_t page = 0, last = page_count_for(tree->size_bytes) - 1; page <= last;
             page = page < 20 ? page + 1 : MAX(last, page + 1)) {
            uint8_t sent[PAGE_BYTES], received[PAGE_BYTES];
            size_t size = MIN(PAGE_BYTES, tree->size_bytes - page * PAGE_BYTES);
            assert_ok(tree_read(from->store, tree, sent, size, page * PAGE_BYTES, &error) &&
                      tree_read(to->store, tree, received, size, page * PAGE_BYTES, &error));
            g_assert_cmpmem(sent, size, received, size);
        }
}

static void test_a_bundle_carries_everything_but_what_its_base_has(void)
{
    g_autoptr(Fixture) from = fixture_new();
    g_autoptr(Fixture) to = fixture_new();
    Sample first, second;
    sample_init(&first, from, "first");
    sample_init(&second, from, "second");
    g_autoptr(GByteArray) whole = write_bundle(from, &first.entry, NULL);
    g_autoptr(GByteArray) rest = write_bundle(from, &second.entry, &first.entry);

    auto_fd int fd = file_of(rest->data, rest->len);
    g_autoptr(Bundle) bundle = bundle_verify(fd, NULL, NULL);
    g_assert_true(bundle_fits_base(bundle, &first.entry));
    g_assert_false(bundle_fits_base(bundle, &second.entry));
    g_assert_false(import(to, rest, NULL));
    assert_ok(import(to, whole, &error) && import(to, rest, &error));

    assert_same_content(from, to, &first.entry);
    assert_same_content(from, to, &second.entry);
}

static void assert_refused(const void *bytes, size_t size, const char *reason)
{
    auto_fd int fd = file_of(bytes, size);
    g_autoptr(GError) error = NULL;
    g_assert_null(bundle_verify(fd, NULL, &error));
    if (!strstr(error->message, reason))
        g_error("'%s' does not say '%s'", error->message, reason);
}

static void test_every_cut_and_every_changed_byte_is_refused(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    Sample sample;
    sample_init(&sample, fixture, "memory");
    g_autoptr(GByteArray) file = write_bundle(fixture, &sample.entry, NULL);

    for (size_t i = 0; i < file->len; i++) {
        const char *reason = i < 12 ? "not a bundle" : "cut short or altered";
        assert_refused(file->data, i, reason);
        file->data[i] ^= 1 << i % 8;
        assert_refused(file->data, file->len, i >= 12 && i < 16 ? "newer Tine" : reason);
        file->data[i] ^= 1 << i % 8;
    }
    g_byte_array_append(file, (uint8_t[]){0}, 1);
    assert_refused(file->data, file->len, "cut short or altered");
}

/* A bundle with a good checksum, whatever it holds. */
static GByteArray *forge(Entry *entry, const Record__Base *base, const void *pack, size_t size)
{
    GByteArray *file = g_byte_array_new();
    g_autoptr(BundleWriter) writer = bundle_writer_new(append, file);
    const ProtobufCMessage *sections[] = {&entry->base, base ? &base->base : NULL};
    for (size_t i = 0; i < G_N_ELEMENTS(sections); i++) {
        g_autofree uint8_t *packed = g_malloc(3 * MIB);
        uint32_t length = sections[i] ? protobuf_c_message_pack(sections[i], packed) : 0;
        assert_ok(bundle_writer_write(&length, sizeof length, writer, &error) &&
                  bundle_writer_write(packed, length, writer, &error));
    }
    assert_ok(bundle_writer_write(pack, size, writer, &error) &&
              bundle_writer_finish(writer, &(uint64_t){0}, &error));
    return file;
}

static void assert_forgery_refused(Entry *entry, const void *pack, size_t size, const char *reason)
{
    g_autoptr(GByteArray) file = forge(entry, NULL, pack, size);
    assert_refused(file->data, file->len, reason);
}

#define assert_refused_with(field, value, reason) \
    do { \
        typeof(field) before = (field); \
        (field) = (value); \
        assert_forgery_refused(&sample.entry, "", 0, reason); \
        (field) = before; \
    } while (0)

static void test_a_manifest_brings_nothing_that_could_harm(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    Sample sample;
    sample_init(&sample, fixture, "memory");
    Record__Policy policy = RECORD__POLICY__INIT;
    policy.allow = (char *[]){"public"};
    policy.n_allow = 1;

    assert_forgery_refused(&sample.entry, "", 0, "ends early");
    assert_refused_with(sample.snapshot.policy, &policy, "no bundle may bring");
    assert_refused_with(sample.snapshot.boot_key, "key", "no bundle may bring");
    assert_refused_with(sample.snapshot.build_key, "key", "no bundle may bring");
    assert_refused_with(sample.snapshot.vm_id, "../secrets/x", "no bundle may bring");
    assert_refused_with(sample.entry.parent, sample.entry.id, "no bundle may bring");
    assert_refused_with(sample.entry.evidence, NULL, "no bundle may bring");
    assert_refused_with(sample.entry.name, "../x", "name");
    assert_refused_with(sample.entry.image_name, "\xff", "lineage");
    assert_refused_with(sample.snapshot.vm_name, "a b", "lineage");
    Record__Ancestor nameless = RECORD__ANCESTOR__INIT;
    sample.evidence.lineage = (Record__Ancestor *[]){&nameless};
    assert_refused_with(sample.evidence.n_lineage, 1, "lineage");
    g_autofree char *vast = g_strnfill(2 * MIB, 'x');
    Record__Config config = RECORD__CONFIG__INIT;
    config.user = vast + MIB;
    assert_refused_with(sample.boot.config, &config, "config is too large");
    config.user = vast;
    assert_refused_with(sample.boot.config, &config, "larger than 2 MiB");
    assert_refused_with(sample.profile.cpu_model, "Westmere,x=y", "profile is malformed");
    assert_refused_with(sample.profile.machine_type, "pc-i440fx-7.2,firmware=x", "malformed");
    assert_refused_with(sample.profile.machine_type, "microvm", "profile is malformed");
    assert_refused_with(sample.profile.version, PROFILE_VERSION + 1, "newer Tine");
    assert_refused_with(sample.profile.memory_bytes, 256 * MIB, "profile is malformed");
    assert_refused_with(sample.boot.command_line, "quiet\n", "command line");
    assert_refused_with(sample.content_draft.devices.size_bytes, GIB, "too large");
}

/* An image whose disk is the one page, and whose other trees are empty. */
static Record__Entry image_of(const Tree *disk)
{
    static const Tree nothing;
    static Record__Tree trees[2];
    static Record__Boot boot = RECORD__BOOT__INIT;
    static Record__Image image = RECORD__IMAGE__INIT;
    static Record__Evidence evidence = RECORD__EVIDENCE__INIT;
    trees[0] = tree_to_record(&nothing);
    trees[1] = tree_to_record(disk);
    boot.kernel = boot.initramfs = &trees[0];
    image.boot = &boot;
    image.disk = &trees[1];
    Record__Entry entry = RECORD__ENTRY__INIT;
    entry.id = "0123456789abcdef0123456789abcdef";
    entry.name = "image";
    entry.evidence = &evidence;
    entry.kind_case = RECORD__ENTRY__KIND_IMAGE;
    entry.image = &image;
    return entry;
}

static void test_a_pack_holds_its_trees_and_no_more(void)
{
    uint8_t pack[1 + PAGE_BYTES + 1] = {[100] = 1};
    Tree disk = {page_id_of(pack + 1, PAGE_BYTES), PAGE_BYTES};
    Record__Entry entry = image_of(&disk);
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(GByteArray) honest = forge(&entry, NULL, pack, 1 + PAGE_BYTES);
    assert_ok(import(fixture, honest, &error));

    assert_forgery_refused(&entry, pack, sizeof pack, "goes on after");
    assert_forgery_refused(&entry, "\1", 1, "missing");
    assert_forgery_refused(&entry, "\2", 1, "missing");
    entry.image->disk->size_bytes = 50;
    assert_forgery_refused(&entry, pack, 1 + PAGE_BYTES, "past its end");
    entry.image->disk->size_bytes = UINT64_MAX;
    assert_forgery_refused(&entry, pack, 1 + PAGE_BYTES, "larger than");
    entry.image->disk->size_bytes = PAGE_BYTES;
    pack[100]++;
    assert_forgery_refused(&entry, pack, 1 + PAGE_BYTES, "does not match");

    /* The store has that page now, but the base does not. */
    Tree other = fixture_put(fixture, "other", 5);
    Record__Tree other_record = tree_to_record(&other);
    Record__Base base = RECORD__BASE__INIT;
    base.name = "other";
    base.trees = (Record__Tree *[]){&other_record};
    base.n_trees = 1;
    g_autoptr(GByteArray) prying = forge(&entry, &base, "\1", 1);
    g_assert_false(import(fixture, prying, NULL));
}

/* Every later release must pass this with the same file. */
static void test_a_bundle_of_the_first_version_opens_whole(void)
{
    g_autoptr(Fixture) from = fixture_new();
    g_autoptr(Fixture) to = fixture_new();
    Sample sample;
    sample_init(&sample, from, "memory");
    auto_fd int fd = open(g_test_get_filename(G_TEST_DIST, "version-1.tine", NULL), O_RDONLY);
    g_autoptr(Bundle) bundle = NULL;

    assert_ok((bundle = bundle_verify(fd, NULL, &error)) &&
              bundle_check_hash(bundle, FIRST_ROOT_HASH, &error));
    g_assert_cmpint(lseek(fd, 0, SEEK_SET), ==, 0);
    assert_ok(import_file(to, fd, &error));
    assert_same_content(from, to, bundle->entry);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/bundle/carries", test_a_bundle_carries_everything_but_what_its_base_has);
    g_test_add_func("/bundle/seal", test_every_cut_and_every_changed_byte_is_refused);
    g_test_add_func("/bundle/manifest", test_a_manifest_brings_nothing_that_could_harm);
    g_test_add_func("/bundle/pack", test_a_pack_holds_its_trees_and_no_more);
    g_test_add_func("/bundle/version-1", test_a_bundle_of_the_first_version_opens_whole);
    return g_test_run();
}

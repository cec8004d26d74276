/* Bundles: as they come, and with any content under a good seal. */
#include "snapshot/bundle/bundle.h"

#include <zstd.h>

#include "cow-store/base/scope.h"
#include "tests/fuzz/fuzz.h"

void fuzz_bundle(Input input)
{
    auto_fd int fd = input_as_file(input);
    g_autoptr(GError) error = NULL;
    g_autoptr(Bundle) bundle = bundle_verify(fd, NULL, &error);
    assert_outcome(bundle != NULL, error);
    if (!bundle)
        return;
    Entry *entry = bundle->entry;
    g_assert_cmpuint(bundle->size_bytes, ==, input.size);
    g_assert_true(entry_kind(entry) != KIND_VM && !*entry->parent);
    g_assert_true(entry_kind(entry) != KIND_SNAPSHOT || !entry->snapshot->policy);
    if (bundle->base)
        bundle_fits_base(bundle, entry);
}

void fuzz_bundle_content(Input input)
{
    const char header[16] = "tine bundle\n\1";
    size_t room = ZSTD_compressBound(input.size);
    g_autofree uint8_t *file = g_malloc(sizeof header + room + sizeof(PageId));
    memcpy(file, header, sizeof header);
    size_t size =
        sizeof header + ZSTD_compress(file + sizeof header, room, input.bytes, input.size, 1);
    PageId seal = page_id_of(file, size);
    memcpy(file + size, &seal, sizeof seal);
    fuzz_bundle((Input){file, size + sizeof seal});
}

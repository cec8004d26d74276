#include <string.h>
#include <sys/mman.h>

#include "cow-store/base/file.h"
#include "cow-store/base/text.h"
#include "engine/operations/compare/scan-result.h"
#include "guest-agent/scan/scan.pb-c.h"

#define DISK "0123456789abcdef"
#define DISK_BYTES (sizeof DISK - 1)

static void add(GByteArray *findings, Scan__Finding__KindCase kind, void *content)
{
    Scan__Finding finding = SCAN__FINDING__INIT;
    finding.kind_case = kind;
    if (kind == SCAN__FINDING__KIND_DATA)
        finding.data = (ProtobufCBinaryData){strlen(content), content};
    else
        finding.file = content;
    uint8_t packed[256];
    uint32_t size = GUINT32_TO_LE(scan__finding__pack(&finding, packed));
    g_byte_array_append(findings, (uint8_t *)&size, sizeof size);
    g_byte_array_append(findings, packed, GUINT32_FROM_LE(size));
}

static void add_file(GByteArray *findings, const char *path, uint64_t size_bytes)
{
    ListedFile file = {.type = AGENT__FILE_TYPE__FILE_TYPE_FILE, .size_bytes = size_bytes};
    Agent__FileInfo info = listed_file_describe(&file, path);
    add(findings, SCAN__FINDING__KIND_FILE, &info);
}

static void add_extent(GByteArray *findings, FileExtent given)
{
    Scan__Extent extent = SCAN__EXTENT__INIT;
    extent.offset = given.offset;
    extent.disk_offset = given.disk_offset;
    extent.size_bytes = given.size_bytes;
    add(findings, SCAN__FINDING__KIND_EXTENT, &extent);
}

static void add_attribute(GByteArray *findings, const char *name, const char *value)
{
    Scan__Attribute attribute = SCAN__ATTRIBUTE__INIT;
    attribute.name = bytes_of_text(name);
    attribute.value = bytes_of_text(value);
    add(findings, SCAN__FINDING__KIND_ATTRIBUTE, &attribute);
}

/* These two empty `findings`. */
static ScanResult *make_scan(GByteArray *findings)
{
    Listing *listing = listing_parse(findings->data, findings->len, DISK_BYTES, NULL);
    g_assert_nonnull(listing);
    g_byte_array_set_size(findings, 0);
    int fd = memfd_create("disk", MFD_CLOEXEC);
    g_assert_true(file_write(fd, DISK, DISK_BYTES));
    return scan_result_in_file(listing, fd);
}

static void assert_refused(GByteArray *findings)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(listing_parse(findings->data, findings->len, DISK_BYTES, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_FAILED);
    g_byte_array_set_size(findings, 0);
}

static void test_a_listing_that_points_elsewhere_is_refused(void)
{
    g_autoptr(GByteArray) findings = g_byte_array_new();
    for (const char **path = (const char *[]){"", "a", "/a/../b", "//a", "/a/", "/./a", NULL};
         *path; path++) {
        add_file(findings, *path, 0);
        assert_refused(findings);
    }
    const FileExtent extents[] = {{8, 15, 2}, {8, UINT64_MAX, 2}, {8, 0, UINT64_MAX}, {3, 0, 1}};
    for (size_t i = 0; i < G_N_ELEMENTS(extents); i++) {
        add_file(findings, "/a", 100);
        add_extent(findings, (FileExtent){0, 0, 4});
        add_extent(findings, extents[i]);
        assert_refused(findings);
    }
    add_extent(findings, (FileExtent){0, 0, 4});
    assert_refused(findings);
    add_file(findings, "/a", 1);
    g_byte_array_set_size(findings, findings->len - 1);
    assert_refused(findings);
}

static void test_files_follow_their_folder_and_the_later_of_two_counts(void)
{
    g_autoptr(GByteArray) findings = g_byte_array_new();
    const char *found[] = {"/a.b", "/a/c", "/a", "/a.b", "/"};
    for (size_t i = 0; i < G_N_ELEMENTS(found); i++)
        add_file(findings, found[i], i);
    g_autoptr(ScanResult) scan = make_scan(findings);

    const uint64_t expected[] = {4, 2, 1, 3};
    const GPtrArray *files = scan->listing->files;
    g_assert_cmpuint(files->len, ==, G_N_ELEMENTS(expected));
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++)
        g_assert_cmpuint(((ListedFile *)files->pdata[i])->size_bytes, ==, expected[i]);
}

static void test_content_is_compared_wherever_it_lies(void)
{
    g_autoptr(GByteArray) findings = g_byte_array_new();
    add_file(findings, "/hole", INT64_MAX);
    add_file(findings, "/moved", 5);
    add_extent(findings, (FileExtent){0, 10, 2});
    add_extent(findings, (FileExtent){2, 0, 8});
    add_file(findings, "/vast", INT64_MAX);
    g_autoptr(ScanResult) before = make_scan(findings);
    add_file(findings, "/hole", INT64_MAX);
    add_extent(findings, (FileExtent){INT64_MAX - 1, 0, 1});
    add_file(findings, "/moved", 5);
    add(findings, SCAN__FINDING__KIND_DATA, "ab012 and more than its size");
    add_file(findings, "/vast", INT64_MAX);
    g_autoptr(ScanResult) after = make_scan(findings);

    g_autoptr(GArray) changes = files_compare(before, after, NULL, NULL);

    g_assert_cmpuint(changes->len, ==, 1);
    const ListedFile *changed = g_array_index(changes, Change, 0).after;
    g_assert_cmpstr(changed->path, ==, "/hole");
}

static void test_attributes_count_in_any_order_and_within_limits(void)
{
    g_autoptr(GByteArray) findings = g_byte_array_new();
    add_file(findings, "/a", 0);
    add_attribute(findings, "user.one", "1");
    add_attribute(findings, "user.two", "2");
    g_autoptr(ScanResult) before = make_scan(findings);
    add_file(findings, "/a", 0);
    add_attribute(findings, "user.two", "2");
    add_attribute(findings, "user.one", "1");
    g_autoptr(ScanResult) after = make_scan(findings);
    g_autoptr(GArray) changes = files_compare(before, after, NULL, NULL);
    g_assert_cmpuint(changes->len, ==, 0);

    add_attribute(findings, "user.stray", "");
    assert_refused(findings);
    add_file(findings, "/a", 0);
    for (int i = 0; i < 10 * 1000; i++)
        add_attribute(findings, "user.many", "");
    assert_refused(findings);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/listing/one-that-points-elsewhere-is-refused",
                    test_a_listing_that_points_elsewhere_is_refused);
    g_test_add_func("/listing/files-follow-their-folder-and-the-later-of-two-counts",
                    test_files_follow_their_folder_and_the_later_of_two_counts);
    g_test_add_func("/listing/content-is-compared-wherever-it-lies",
                    test_content_is_compared_wherever_it_lies);
    g_test_add_func("/listing/attributes-count-in-any-order-and-within-limits",
                    test_attributes_count_in_any_order_and_within_limits);
    return g_test_run();
}

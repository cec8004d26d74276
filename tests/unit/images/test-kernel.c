#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/appliance/kernel.h"
#include "images/formats/initramfs.h"
#include "images/formats/packer.h"
#include "tests/unit/images/fixture.h"

/* Each file of the root file system holds its own name. The last `cut` bytes are lost. */
static Kernel *extract(const Scratch *scratch, const char *const *names, size_t cut, GError **error)
{
    g_autoptr(Packer) packer = packer_new(PACKER_TAR);
    for (; *names; names++)
        packer_add_file(packer, *names, 0644, *names, strlen(*names));
    g_autoptr(GBytes) tar = packer_finish(packer, NULL);
    g_autofree char *path =
        scratch_write(scratch, "tar", g_bytes_get_data(tar, NULL), g_bytes_get_size(tar) - cut);
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    unlink(path);
    g_autofree char *directory = g_build_filename(scratch, "out", NULL);
    return kernel_extract(fd, directory, error);
}

static void test_comes_out_with_its_modules_alone(void)
{
    g_autoptr(Scratch) scratch = scratch_new();
    const char *names[] = {"./boot/vmlinuz-6.1", "./usr/lib/modules/6.1/a.ko",
                           "./usr/lib/modules/../../../../stray", NULL};

    g_autoptr(Kernel) kernel = extract(scratch, names, 0, NULL);

    g_assert_cmpstr(kernel->version, ==, "6.1");
    g_autofree char *content = file_load(kernel->path, NULL, NULL);
    g_assert_cmpstr(content, ==, names[0]);
    g_auto(GStrv) modules = directory_list(kernel->modules);
    g_assert_cmpstrv(modules, ((const char *[]){"a.ko", NULL}));
    g_auto(GStrv) beside = directory_list(scratch);
    g_assert_cmpstrv(beside, ((const char *[]){"out", NULL}));
}

static void test_must_be_one_and_whole(void)
{
    const struct {
        const char *names[3];
        size_t cut;
        TineError code;
        const char *words;
    } cases[] = {
        {{"etc/motd"}, 0, TINE_ERROR_INVALID, "no kernel"},
        {{"boot/vmlinuz-1", "boot/vmlinuz-2"}, 0, TINE_ERROR_INVALID, "several kernels"},
        {{"boot/vmlinuz-1"}, 3 * 512, TINE_ERROR_FAILED, "cannot unpack"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Scratch) scratch = scratch_new();
        g_autoptr(GError) error = NULL;
        g_assert_null(extract(scratch, cases[i].names, cases[i].cut, &error));
        assert_error_says(error, cases[i].code, cases[i].words);
    }
}

static void write_xz(const Scratch *scratch, const char *name, const char *text)
{
    g_autofree char *path = g_build_filename(scratch, name, NULL);
    struct archive *writer = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_write_add_filter_xz(writer);
    archive_write_set_format_raw(writer);
    archive_write_open_filename(writer, path);
    archive_write_header(writer, entry);
    archive_write_data(writer, text, strlen(text));
    archive_entry_free(entry);
    g_assert_cmpint(archive_write_free(writer), ==, ARCHIVE_OK);
}

static void test_modules_follow_what_they_need(void)
{
    g_autoptr(Scratch) scratch = scratch_new();
    scratch_write_text(scratch, "modules.builtin",
                       "k/virtio_console.ko\nk/virtio_net.ko\nk/virtio-rng.ko\nk/pvpanic-mmio.ko\n"
                       "k/virtio_balloon.ko\nk/kvm-intel.ko\n");
    scratch_write_text(scratch, "modules.dep",
                       "k/not_virtio_pci.ko:\n"
                       "k/kvm-amd.ko:\n"
                       "k/virtio_blk.ko.xz: k/virtio.ko k/ring.ko\n"
                       "k/virtio_pci.ko: k/virtio.ko k/ring.ko\n");
    scratch_write_text(scratch, "k/kvm-amd.ko", "amd");
    scratch_write_text(scratch, "k/ring.ko", "ring");
    scratch_write_text(scratch, "k/virtio.ko", "virtio");
    scratch_write_text(scratch, "k/virtio_pci.ko", "pci");
    write_xz(scratch, "k/virtio_blk.ko.xz", "blk");

    g_autoptr(GBytes) archive = initramfs_wrap_modules(scratch, NULL);

    g_autofree char *entries = describe_archive(archive);
    g_assert_cmpstr(entries, ==,
                    "40755 modules \n"
                    "100644 modules/00-ring.ko ring\n"
                    "100644 modules/01-virtio.ko virtio\n"
                    "100644 modules/02-virtio_pci.ko pci\n"
                    "100644 modules/03-virtio_blk.ko blk\n"
                    "40755 kvm-modules \n"
                    "100644 kvm-modules/00-kvm-amd.ko amd\n");
    g_assert_true(initramfs_check_kvm(archive, NULL));
    g_autoptr(GBytes) other = initramfs_wrap_config("", 0, NULL);
    g_assert_false(initramfs_check_kvm(other, NULL));
}

static void test_missing_driver_is_named(void)
{
    g_autoptr(Scratch) scratch = scratch_new();
    scratch_write_text(scratch, "modules.builtin", "k/virtio_pci.ko\n");
    scratch_write_text(scratch, "modules.dep", "");
    g_autoptr(GError) error = NULL;
    g_assert_null(initramfs_wrap_modules(scratch, &error));
    assert_error_says(error, TINE_ERROR_UNSUPPORTED, "virtio_blk");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/kernel/comes-out-with-its-modules-alone",
                    test_comes_out_with_its_modules_alone);
    g_test_add_func("/kernel/must-be-one-and-whole", test_must_be_one_and_whole);
    g_test_add_func("/kernel/modules-follow-what-they-need", test_modules_follow_what_they_need);
    g_test_add_func("/kernel/missing-driver-is-named", test_missing_driver_is_named);
    return g_test_run();
}

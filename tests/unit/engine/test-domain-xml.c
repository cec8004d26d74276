/* The checked-in domains are the released profile versions. If what a guest sees of them has to
 * change, that is a new version, and these files stay. */
#include <glib.h>

#include "engine/qemu/domain-xml.h"

static void assert_domain(const char *file, uint32_t version, Record__Accelerator accelerator,
                          bool boot)
{
    Record__Cpu cpu = {{0},        "AuthenticAMD",   23, 1, 2, "AMD EPYC", 13,
                       0x80000008, "avx2 fpu sse4.1"};
    Record__Profile profile = {
        .version = version,
        .cpu = version > 1 ? &cpu : NULL,
        .memory_bytes = 1 << 30,
        .cpus = 2,
        .accelerator = accelerator,
        .machine_type = "pc-i440fx-7.2",
        .cpu_model = "Westmere",
        .boot = &(Record__Boot){.command_line = "root=/dev/vda </cmdline>&"},
    };
    g_autofree char *xml =
        domain_xml(&(DomainSpec){"tine-1", &profile, "/run/t/tine-qemu", "/run/t/tine-1",
                                 "/run/t/disks.sock", "e", boot, 2400000, DOMAIN_ORDINARY});
    g_autofree char *expected = NULL;
    g_assert_true(
        g_file_get_contents(g_test_get_filename(G_TEST_DIST, file, NULL), &expected, NULL, NULL));
    g_assert_cmpstr(xml, ==, expected);
}

static void test_a_boot_under_tcg(void)
{
    assert_domain("profile-1-boot-tcg.xml", 1, RECORD__ACCELERATOR__ACCELERATOR_TCG, true);
}

static void test_a_restore_under_kvm(void)
{
    assert_domain("profile-1-restore-kvm.xml", 1, RECORD__ACCELERATOR__ACCELERATOR_KVM, false);
    assert_domain("profile-2-restore-kvm.xml", 2, RECORD__ACCELERATOR__ACCELERATOR_KVM, false);
}

static void assert_icount(DomainMode mode, const char *option)
{
    Record__Profile profile = {.version = 1, .machine_type = "", .cpu_model = ""};
    g_autofree char *xml = domain_xml(&(DomainSpec){"", &profile, "", "", "", "", false, 0, mode});
    g_assert_nonnull(strstr(xml, option));
}

static void test_recording_and_replaying_have_the_same_fixed_shift(void)
{
    assert_icount(DOMAIN_RECORD, "'shift=3,rr=record,");
    assert_icount(DOMAIN_REPLAY, "'shift=3,rr=replay,");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/domain/boot", test_a_boot_under_tcg);
    g_test_add_func("/domain/restore", test_a_restore_under_kvm);
    g_test_add_func("/domain/icount", test_recording_and_replaying_have_the_same_fixed_shift);
    return g_test_run();
}

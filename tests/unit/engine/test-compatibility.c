/* Hosts that the tests do not have, as libvirt and QEMU would describe them. */
#include <libvirt/virterror.h>
#include <utime.h>

#include "cow-store/base/file.h"
#include "engine/qemu/cpu-query.h"
#include "engine/vm/compatibility.h"
#include "snapshot/profile.h"

#define KVM RECORD__ACCELERATOR__ACCELERATOR_KVM
#define TCG RECORD__ACCELERATOR__ACCELERATOR_TCG

static bool host_has_kvm;
static const char *host_models = "";
static const char *host_cpu = "{}"; /* NULL if QEMU exits at once */
static char *scratch;

/* NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name):
 * these take the place of libvirt's. */
char *virConnectGetDomainCapabilities(virConnectPtr connection, const char *emulator,
                                      const char *architecture, const char *machine,
                                      const char *type, unsigned flags)
{
    if ((g_str_equal(type, "kvm") && !host_has_kvm) || g_str_equal(machine, "pc-i440fx-99.0"))
        return NULL;
    return g_strconcat("<machine>pc-i440fx-7.2</machine>", host_models, NULL);
}

int virGetLastErrorCode(void)
{
    return VIR_ERR_INVALID_ARG;
}
/* NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name) */

/* And these take the place of the driver's, which would start libvirt. */
struct Driver {
    Hypervisor *hypervisor;
    QemuCapabilities *capabilities;
};

Hypervisor *driver_hypervisor(const Driver *driver)
{
    return driver->hypervisor;
}

QemuCapabilities *driver_capabilities(const Driver *driver)
{
    return driver->capabilities;
}

const Runtime *driver_runtime(const Driver *driver)
{
    return NULL;
}

Home *driver_home(const Driver *driver)
{
    return NULL;
}

char *home_path(const Home *home, const char *folder, const char *name)
{
    return g_build_filename(scratch, folder, NULL);
}

void cpu_expansions_clear(CpuExpansions *expansions)
{
    json_decref(expansions->offered);
    json_decref(expansions->model);
}

bool cpu_query(Hypervisor *hypervisor, Record__Accelerator accelerator, const char *model,
               bool nested, CpuExpansions *expansions, GError **error)
{
    if (!host_cpu)
        return fail(error, TINE_ERROR_UNAVAILABLE, "QEMU has ended");
    *expansions = (CpuExpansions){json_loads(host_cpu, 0, NULL), json_loads(host_cpu, 0, NULL)};
    return true;
}

static Driver *new_driver(void)
{
    static const Runtime runtime = {.directory = "/nonexistent"};
    Hypervisor *hypervisor = hypervisor_new(&runtime);
    return g_memdup2(&(Driver){hypervisor, qemu_capabilities_new(hypervisor)}, sizeof(Driver));
}

static void free_driver(Driver *driver)
{
    qemu_capabilities_free(driver->capabilities);
    hypervisor_free(driver->hypervisor);
    g_free(driver);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Driver, free_driver)

static Record__Profile saved_on(Record__Accelerator accelerator, char *cpu_model)
{
    Record__Profile profile = RECORD__PROFILE__INIT;
    profile.version = 1;
    profile.memory_bytes = profile.disk_bytes = 1 << 30;
    profile.cpus = 1;
    profile.accelerator = accelerator;
    profile.machine_type = "pc-i440fx-6.2";
    profile.cpu_model = cpu_model;
    return profile;
}

/* `reason` is NULL where it must start. */
static void assert_verdict(Record__Profile profile, const char *reason)
{
    g_autoptr(Driver) driver = new_driver();
    g_autoptr(GError) error = NULL;
    compatibility_check(driver, &profile, &error);
    if (!reason) {
        g_assert_no_error(error);
        return;
    }
    g_assert_error(error, TINE_ERROR, TINE_ERROR_WRONG_STATE);
    g_assert_nonnull(strstr(error->message, reason));
    g_assert_nonnull(strstr(error->message, "--cold"));
}

static void test_memory_needs_its_accelerator_machine_type_and_profile(void)
{
    host_has_kvm = false;
    host_models = "<model usable='yes' vendor='Intel'>Westmere</model>";
    Record__Profile profile = saved_on(TCG, "Westmere");
    assert_verdict(profile, NULL);
    assert_verdict(saved_on(KVM, "Westmere"), "saved under KVM, which does not work here");
    profile.machine_type = "pc-i440fx-99.0";
    assert_verdict(profile, "machine type pc-i440fx-99.0");
    profile.version = PROFILE_VERSION + 1;
    assert_verdict(profile, "needs a newer Tine");
}

static void test_profile_1_needs_every_feature_of_its_model(void)
{
    host_has_kvm = true;
    host_models = "<model usable='no' vendor='AMD'>EPYC</model>"
                  "<model usable='yes' vendor='Intel'>Haswell-noTSX</model>"
                  "<model usable='yes' vendor='Intel'>SandyBridge</model>"
                  "<model usable='no' vendor='Intel'>Westmere</model>";
    assert_verdict(saved_on(KVM, "SandyBridge"), NULL);
    assert_verdict(saved_on(KVM, "EPYC"), "EPYC, some of whose features this host lacks");
    assert_verdict(saved_on(KVM, "Haswell"), "Haswell, which this QEMU does not have");

    host_models = "<model usable='no' vendor='Intel'>Westmere</model>";
    assert_verdict(saved_on(KVM, "Westmere"), NULL);
}

#define INTEL "{\"vendor\": \"GenuineIntel\", \"model-id\": \"Xeon, Inc.\", \"fpu\": true, "

static void test_a_guest_gets_what_the_host_has_and_needs_all_of_it_again(void)
{
    host_has_kvm = true;
    host_cpu = INTEL "\"avx2\": true, \"arch-capabilities\": true, \"avx512f\": true, "
                     "\"amx-tile\": false, \"sgxlc\": true, \"invtsc\": true}";
    g_autoptr(Driver) driver = new_driver();
    Record__Profile profile = saved_on(KVM, "Westmere");
    g_assert_true(qemu_capabilities_choose_hardware(driver->capabilities, &profile, NULL));
    g_assert_cmpstr(profile.cpu->features, ==, "arch-capabilities avx2 avx512f fpu");
    assert_verdict(profile, NULL);

    host_cpu = INTEL "\"avx2\": true, \"avx512f\": false, \"sha-ni\": true}";
    assert_verdict(profile, "that this host lacks: arch-capabilities avx512f;");
    host_cpu = "{\"vendor\": \"AuthenticAMD\"}";
    assert_verdict(profile, "vendor GenuineIntel, and this host's is AuthenticAMD");
}

static void test_nesting_is_refused_where_the_host_has_none(void)
{
    host_has_kvm = true;
    host_cpu = INTEL "\"vmx\": false}";
    g_autoptr(Driver) driver = new_driver();
    Record__Profile profile = saved_on(KVM, "");
    profile.nested = true;
    g_autoptr(GError) error = NULL;
    g_assert_false(qemu_capabilities_choose_hardware(driver->capabilities, &profile, &error));
    g_assert_nonnull(strstr(error->message, "nested=1"));
}

static void test_kvm_that_only_libvirt_can_open_is_unusable(void)
{
    host_has_kvm = true;
    host_cpu = NULL;
    g_autoptr(Driver) driver = new_driver();
    g_assert_cmpint(kvm_verdict(driver, NULL), ==, KVM_UNUSABLE);
    assert_verdict(saved_on(KVM, "EPYC"), "cannot use /dev/kvm");
    host_cpu = "{}";
}

static KvmVerdict verdict_after(Driver *driver, int minutes)
{
    g_autofree char *path = home_path(NULL, "kvm-verdict", NULL);
    time_t then = time(NULL) - (time_t)minutes * 60;
    g_assert_no_errno(utime(path, &(struct utimbuf){then, then}));
    return kvm_verdict(driver, NULL);
}

static void test_a_slow_probe_is_tried_again_and_strands_nothing(void)
{
    host_has_kvm = true;
    host_models = "<model usable='yes' vendor='AMD'>EPYC</model>";
    g_autoptr(Driver) driver = new_driver();
    for (int minutes = 60; minutes <= 240; minutes *= 2) {
        g_assert_true(kvm_set_verdict(driver, KVM_SLOW, "it took too long", NULL));
        g_assert_cmpint(verdict_after(driver, minutes - 10), ==, KVM_SLOW);
        assert_verdict(saved_on(KVM, "EPYC"), NULL);
        g_assert_cmpint(verdict_after(driver, minutes), ==, KVM_UNTRIED);
    }

    g_assert_true(kvm_set_verdict(driver, KVM_UNUSABLE, "it fell over", NULL));
    g_assert_cmpint(verdict_after(driver, 100000), ==, KVM_UNUSABLE);
    assert_verdict(saved_on(KVM, "EPYC"), NULL);
    kvm_note_restored(driver);
    g_assert_cmpint(kvm_verdict(driver, NULL), ==, KVM_WORKS);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scratch = g_dir_make_tmp("tine-test-XXXXXX", NULL);
    g_test_add_func("/compatibility/features",
                    test_a_guest_gets_what_the_host_has_and_needs_all_of_it_again);
    g_test_add_func("/compatibility/access", test_kvm_that_only_libvirt_can_open_is_unusable);
    g_test_add_func("/compatibility/nested", test_nesting_is_refused_where_the_host_has_none);
    g_test_add_func("/compatibility/slow-probe",
                    test_a_slow_probe_is_tried_again_and_strands_nothing);
    g_test_add_func("/compatibility/machine",
                    test_memory_needs_its_accelerator_machine_type_and_profile);
    g_test_add_func("/compatibility/cpu", test_profile_1_needs_every_feature_of_its_model);
    int status = g_test_run();
    path_remove(scratch, NULL);
    return status;
}

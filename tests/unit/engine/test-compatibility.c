/* Hosts that the tests do not have, as libvirt would describe them. */
#include <libvirt/virterror.h>

#include "engine/vm/compatibility.h"
#include "snapshot/profile.h"

#define KVM RECORD__ACCELERATOR__ACCELERATOR_KVM
#define TCG RECORD__ACCELERATOR__ACCELERATOR_TCG

static bool host_has_kvm;
static const char *host_models;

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
    return g_strdup("/nonexistent");
}

static Record__Profile saved_on(Record__Accelerator accelerator, char *cpu_model)
{
    Record__Profile profile = RECORD__PROFILE__INIT;
    profile.version = PROFILE_VERSION;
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
    Runtime runtime = {.directory = "/nonexistent"};
    g_autoptr(Hypervisor) hypervisor = hypervisor_new(&runtime);
    Driver driver = {hypervisor, qemu_capabilities_new(hypervisor)};
    g_autoptr(GError) error = NULL;
    compatibility_check(&driver, &profile, &error);
    qemu_capabilities_free(driver.capabilities);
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
    profile.version++;
    assert_verdict(profile, "needs a newer Tine");
}

static void test_memory_needs_every_feature_of_its_cpu(void)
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

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/compatibility/machine",
                    test_memory_needs_its_accelerator_machine_type_and_profile);
    g_test_add_func("/compatibility/cpu", test_memory_needs_every_feature_of_its_cpu);
    return g_test_run();
}

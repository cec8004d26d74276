#include "engine/vm/driver.h"

#include <stdatomic.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/host/disk-service.h"
#include "images/programs/confinement.h"

struct Driver {
    Home *home;
    const char *directory; /* the home's */
    GPtrArray *found_processes;
    atomic_uint repair_count;

    /* Held while these are set. Once set, only the last is ever replaced. */
    pthread_mutex_t mutex;
    Runtime *runtime;
    Hypervisor *hypervisor;
    QemuCapabilities *capabilities;
    DiskService *disk_service;
};

/* The links between the home and its runtime folder may be gone, or be wrong after a rename or a
 * copy. The processes that run in the folder show whose it is. */
static bool claim_runtime(const char *directory, const GPtrArray *processes, GError **error)
{
    for (size_t i = 0; i < processes->len; i++) {
        const HomeProcess *process = processes->pdata[i];
        if (!process->is_ours)
            runtime_disclaim(process->runtime, directory);
    }
    for (size_t i = 0; i < processes->len; i++) {
        const HomeProcess *process = processes->pdata[i];
        if (!process->is_ours)
            continue;
        if (process->machine_id)
            confinement_mark(process->pid);
        if (process->has_deleted_store)
            home_process_kill(process);
        if (!runtime_claim(process->runtime, directory, !process->machine_id, error))
            return false;
    }
    return true;
}

Driver *driver_open(Home *home, GError **error)
{
    g_autoptr(GPtrArray) processes = home_processes_find(home_directory(home), error);
    if (!processes || !claim_runtime(home_directory(home), processes, error))
        return NULL;
    Driver *driver = g_new(Driver, 1);
    *driver = (Driver){
        .home = home,
        .directory = home_directory(home),
        .found_processes = g_steal_pointer(&processes),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    return driver;
}

void driver_close(Driver *driver, bool vms_running)
{
    if (driver->disk_service)
        disk_service_close(driver->disk_service, !vms_running);
    if (driver->hypervisor && !vms_running)
        hypervisor_await_idle(driver->hypervisor);
    g_clear_pointer(&driver->capabilities, qemu_capabilities_free);
    g_clear_pointer(&driver->hypervisor, hypervisor_free);

    g_autoptr(GError) error = NULL;
    if (driver->runtime && !vms_running &&
        !runtime_remove(driver->runtime, driver->directory, &error))
        g_warning("%s", error->message);
    g_clear_pointer(&driver->runtime, runtime_free);
    g_ptr_array_unref(driver->found_processes);
    g_free(driver);
}

static bool has_all_files(const Driver *driver)
{
    return driver->disk_service && runtime_has_all_files(driver->runtime, driver->directory) &&
           hypervisor_has_all_files(driver->hypervisor) &&
           disk_service_has_all_files(driver->disk_service);
}

/* A server that is not adopted goes on serving the QEMUs that it has, which may be unable to reach
 * another. */
static bool start_disk_service(Driver *driver, GError **error)
{
    if (driver->disk_service)
        disk_service_close(g_steal_pointer(&driver->disk_service), false);
    g_autoptr(GPtrArray) processes = home_processes_find(driver->directory, error);
    if (!processes)
        return false;
    g_autofree char *store = home_path(driver->home, HOME_STORE, NULL);
    driver->disk_service =
        disk_service_open(driver->runtime, store, home_exports_directory(driver->home), error);
    if (driver->disk_service)
        home_processes_retire_disk_servers(processes, disk_service_pid(driver->disk_service));
    return driver->disk_service != NULL;
}

/* Each step is kept, so a later call goes on from the one that failed. */
static bool start(Driver *driver, GError **error)
{
    if (driver->disk_service) {
        g_message("repairing the runtime folder %s", driver->runtime->directory);
        driver->repair_count++;
    }
    if (!driver->runtime)
        driver->runtime = runtime_open(driver->directory, error);
    if (!driver->runtime || !runtime_repair(driver->runtime, driver->directory, error))
        return false;

    if (!driver->hypervisor)
        driver->hypervisor = hypervisor_open(driver->runtime, error);
    else if (!hypervisor_repair(driver->hypervisor, error))
        return false;
    if (!driver->hypervisor)
        return false;
    if (!driver->capabilities)
        driver->capabilities = qemu_capabilities_new(driver->hypervisor);
    return start_disk_service(driver, error);
}

/* Nothing may be made under the path of a home that has moved away from it. */
static bool check_home(Driver *driver, GError **error)
{
    g_autofree char *disks = home_path(driver->home, HOME_DISKS, NULL);
    return home_folder_check(home_folder(driver->home), error) &&
           (access(disks, F_OK) == 0 ||
            (directory_make(disks, 0700, error) && directory_sync(driver->directory, error)));
}

bool driver_start(Driver *driver, GError **error)
{
    LOCK_SCOPE(&driver->mutex);
    if (!check_home(driver, error))
        return false;
    if (driver->capabilities)
        qemu_capabilities_refresh(driver->capabilities);
    return has_all_files(driver) || start(driver, error);
}

bool driver_repair(Driver *driver, GError **error)
{
    LOCK_SCOPE(&driver->mutex);
    return check_home(driver, error) &&
           (!driver->hypervisor || has_all_files(driver) || start(driver, error));
}

unsigned driver_repair_count(const Driver *driver)
{
    return driver->repair_count;
}

Home *driver_home(const Driver *driver)
{
    return driver->home;
}

const GPtrArray *driver_found_processes(const Driver *driver)
{
    return driver->found_processes;
}

const Runtime *driver_runtime(const Driver *driver)
{
    return driver->runtime;
}

Hypervisor *driver_hypervisor(const Driver *driver)
{
    return driver->hypervisor;
}

QemuCapabilities *driver_capabilities(const Driver *driver)
{
    return driver->capabilities;
}

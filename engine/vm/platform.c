#include "engine/vm/platform.h"

Platform *platform_open(const char *directory, GMainContext *loop, GError **error)
{
    g_autoptr(Home) home = home_open(directory, loop, error);
    Driver *driver = home ? driver_open(home, error) : NULL;
    if (!driver)
        return NULL;
    HostMemory *host_memory = host_memory_new(home_settings(home), "/");
    Foreground *foreground = foreground_new();
    Meters *meters = g_new0(Meters, 1);
    QemuPool *pool = qemu_pool_new(driver, host_memory, foreground, meters);
    g_auto(GStrv) environment = g_get_environ();
    g_autoptr(GError) problem = NULL;
    NetworkThread *network_thread =
        network_thread_new(home_vault(home), upstreams_new(environment, &problem));
    if (problem)
        g_message("%s", problem->message);
    Platform platform = {
        loop,  g_steal_pointer(&home), driver, pool, network_thread, host_memory, foreground,
        meters};
    return g_memdup2(&platform, sizeof platform);
}

void platform_close(Platform *platform, bool vms_running)
{
    qemu_pool_free(platform->pool);
    driver_close(platform->driver, vms_running);
    network_thread_free(platform->network_thread);
    host_memory_free(platform->host_memory);
    home_close(platform->home);
    foreground_free(platform->foreground);
    g_free(platform->meters);
    g_free((void *)platform);
}

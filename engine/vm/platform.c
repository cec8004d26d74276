#include "engine/vm/platform.h"

Platform *platform_open(const char *directory, GMainContext *loop, GError **error)
{
    g_autoptr(Home) home = home_open(directory, loop, error);
    Driver *driver = home ? driver_open(home, error) : NULL;
    if (!driver)
        return NULL;
    Headroom *headroom = headroom_new(home_settings(home), "/");
    Foreground *foreground = foreground_new();
    Meters *meters = g_new0(Meters, 1);
    QemuPool *pool = qemu_pool_new(driver, headroom, foreground, meters);
    NetworkHub *hub = network_hub_new(home_vault(home));
    Platform platform = {loop,  g_steal_pointer(&home), driver, pool, hub, headroom, foreground,
                         meters};
    return g_memdup2(&platform, sizeof platform);
}

void platform_close(Platform *platform, bool vms_running)
{
    qemu_pool_free(platform->pool);
    driver_close(platform->driver, vms_running);
    network_hub_free(platform->hub);
    headroom_free(platform->headroom);
    home_close(platform->home);
    foreground_free(platform->foreground);
    g_free(platform->meters);
    g_free((void *)platform);
}

#include <fcntl.h>
#include <glib.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "guest-agent/machine/services.h"

/* Much as `base` has. */
#define STOCK \
    "link() { mkdir -p \"${2%/*}\"; ln -s \"$1\" \"$2\"; }; E=etc/systemd/system;" \
    "L=usr/lib/systemd/system; link usr/lib ./lib; link x $L/dbus.service;" \
    "link x $L/multi-user.target.wants/dbus.service; link x $L/a.wants/systemd-udevd.service;" \
    "link x $E/timers.target.wants/fstrim.timer; link /dev/null $E/fstrim.timer;" \
    "link x etc/rc2.d/S01dbus; link x etc/rcS.d/S01hwclock.sh; link x etc/rc2.d/K01gone;" \
    "link /dev/null $L/hwclock.service; touch $L/disabled.service;"

static bool enabled_after(const char *commands)
{
    g_autofree char *folder = g_dir_make_tmp("tine-services-XXXXXX", NULL);
    g_autofree char *script = g_strconcat(STOCK, commands, NULL);
    int status;
    g_assert_true(g_spawn_sync(folder, (char *[]){"/bin/sh", "-ec", script, NULL}, NULL, 0, NULL,
                               NULL, NULL, NULL, &status, NULL));
    g_assert_cmpint(status, ==, 0);
    auto_fd int root = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool enabled = services_are_enabled(root);
    g_assert_true(path_remove(folder, NULL));
    return enabled;
}

static void test_the_systems_own_units_do_not_count(void)
{
    g_assert_false(enabled_after(""));
    g_assert_false(enabled_after("link x $E/sockets.target.wants/ssh.socket; touch etc/rc.local"));
}

static void test_every_way_to_enable_a_service_counts(void)
{
    g_assert_true(enabled_after("link x $E/multi-user.target.wants/ssh.service"));
    g_assert_true(enabled_after("link x $E/dbus.service.requires/keys@one.service"));
    g_assert_true(enabled_after("link x $L/sysinit.target.wants/disabled.service"));
    g_assert_true(enabled_after("rm $E/fstrim.timer"));
    g_assert_true(enabled_after("link x etc/rc3.d/S20legacy"));
    g_assert_true(enabled_after("touch etc/rc.local; chmod +x etc/rc.local"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/services/the-systems-own-units-do-not-count",
                    test_the_systems_own_units_do_not_count);
    g_test_add_func("/services/every-way-to-enable-a-service-counts",
                    test_every_way_to_enable_a_service_counts);
    return g_test_run();
}

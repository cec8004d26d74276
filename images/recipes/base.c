#include "images/recipes/recipe.h"

static const char *const packages[] = {
    "apt",
    "bash",
    "ca-certificates",
    "curl",
    "dbus",
    "e2fsprogs",
    "iproute2",
    "iputils-ping",
    "kmod",
    "less",
    "libnss-myhostname", /* resolves whatever name a fork is given */
    "linux-image-cloud-amd64",
    "perl-base",
    "procps",
    "systemd",
    "systemd-sysv",
    "tiny-initramfs", /* the lightest way to satisfy the kernel's package */
    "udev",
    NULL,
};

static const char *const masked_units[] = {
    /* A timer would fire in every fork of an old snapshot, as soon as its clock is set. */
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "dpkg-db-backup.timer",
    "e2scrub_all.timer",
    "fstrim.timer",
    "man-db.timer",
    "systemd-tmpfiles-clean.timer",
    /* The agent looks after the clock, the network and randomness. */
    "systemd-networkd.service",
    "systemd-networkd.socket",
    "systemd-random-seed.service",
    "systemd-timesyncd.service",
    /* The machine has no screen, firmware store or volume manager. */
    "e2scrub_reap.service",
    "getty-static.service",
    "getty@tty1.service",
    "systemd-pstore.service",
    /* Each of these costs a process at boot, which is dear under emulation, for little or nothing.
     * The kernel loads modules when they are first used. */
    "dev-hugepages.mount",
    "modprobe@.service",
    "sys-fs-fuse-connections.mount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-journal-flush.service",
    "systemd-remount-fs.service",
    "systemd-sysusers.service",
    "systemd-update-utmp-runlevel.service",
    "systemd-update-utmp.service",
    NULL,
};

#define OPENSSL_PROVIDER "/usr/local/lib/tine-openssl.so"

/* Its sections have the names of those in openssl.cnf, so they add to what a user enables there. */
static const char openssl_settings[] =
    "# OpenSSL takes each random byte from the kernel, so that a VM's forks make different keys.\n"
    "[default]\n"
    "nodejs_conf = tine_nodejs\n"
    "[tine_nodejs]\n"
    "providers = provider_sect\n"
    "random = tine_random\n"
    "[openssl_init]\n"
    "providers = provider_sect\n"
    "random = tine_random\n"
    "[provider_sect]\n"
    "default = default_sect\n"
    "tine = tine_provider\n"
    "[default_sect]\n"
    "activate = 1\n"
    "[tine_provider]\n"
    "module = " OPENSSL_PROVIDER "\n"
    "activate = 1\n"
    "[tine_random]\n"
    "properties = ?provider=tine\n";

static const RecipeFile files[] = {
    {"/etc/apt/apt.conf.d/50tine",
     "// An upgrade keeps a changed configuration file, such as openssl.cnf, without asking.\n"
     "DPkg::Options { \"--force-confdef\"; \"--force-confold\"; };\n"},
    {"/etc/default/locale", "LANG=C.UTF-8\n"},
    {"/etc/hosts", "127.0.0.1 localhost\n"
                   "::1 localhost ip6-localhost ip6-loopback\n"},
    {"/etc/modprobe.d/tine.conf",
     "# Drivers for what the emulated machine seems to have, but does not use.\n"
     "blacklist ata_generic\n"
     "blacklist ata_piix\n"
     "blacklist intel_rapl_msr\n"
     "blacklist powernow_k8\n"
     "blacklist rapl\n"},
    {"/etc/resolv.conf", "nameserver 10.0.2.3\n"},
    {"/etc/ssl/kernel-random.cnf", openssl_settings},
    {"/etc/systemd/journald.conf.d/tine.conf",
     "# A journal on disk would be part of every snapshot twice.\n"
     "[Journal]\n"
     "Storage=volatile\n"},
    {"/etc/systemd/system/serial-getty@ttyS0.service.d/autologin.conf",
     "[Service]\n"
     "ExecStart=\n"
     "ExecStart=-/sbin/agetty --autologin root --noclear --keep-baud 115200 - $TERM\n"},
    {"/etc/systemd/system/service.d/no-watchdog.conf",
     "# To a watchdog, a resume looks like a long hang.\n"
     "[Service]\n"
     "WatchdogSec=0\n"},
    /* An empty file masks a generator. */
    {"/etc/systemd/system-generators/systemd-cryptsetup-generator", ""},
    {"/etc/systemd/system-generators/systemd-debug-generator", ""},
    {"/etc/systemd/system-generators/systemd-gpt-auto-generator", ""},
    {"/etc/systemd/system-generators/systemd-hibernate-resume-generator", ""},
    {"/etc/systemd/system-generators/systemd-integritysetup-generator", ""},
    {"/etc/systemd/system-generators/systemd-run-generator", ""},
    {"/etc/systemd/system-generators/systemd-system-update-generator", ""},
    {"/etc/systemd/system-generators/systemd-veritysetup-generator", ""},
    {NULL, NULL},
};

const Recipe recipe_base = {
    .name = "base",
    .summary = "Debian with systemd, bash, curl and apt",
    .disk_bytes = UINT64_C(8) << 30,
    .packages = packages,
    .masked_units = masked_units,
    .files = files,
    .programs = (const RecipeProgram[]){{OPENSSL_PROVIDER, "tine-openssl.so"}, {NULL, NULL}},
    .setup = "echo .include /etc/ssl/kernel-random.cnf >>/etc/ssl/openssl.cnf\n",
};

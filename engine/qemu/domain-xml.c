/* Saved device state loads only into the same devices at the same addresses, so what the guest can
 * see here is part of the format: changing it takes a new PROFILE_VERSION. Devices that libvirt
 * cannot describe fully are given to QEMU directly.
 *
 * To record or replay, the same devices get other back ends, with which nothing that the guest sees
 * depends on the host's timing unless QEMU logs it. Changing those takes a new RECORDING_VERSION.
 */
#include "engine/qemu/domain-xml.h"

#include <glib.h>
#include <inttypes.h>

#include "engine/qemu/cpu.h"
#include "snapshot/memory/mapper/protocol.h"
#include "snapshot/profile.h"

enum {
    ISA_SERIAL_PORTS = 4
};

/* Appends a line, escaping the arguments. */
G_GNUC_PRINTF(2, 3) static void line(GString *xml, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_markup_vprintf_escaped(format, arguments);
    va_end(arguments);
    g_string_append_printf(xml, "%s\n", text);
}

G_GNUC_PRINTF(3, 4) static void option(GString *xml, const char *name, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *value = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    line(xml, "    <qemu:arg value='%s'/><qemu:arg value='%s'/>", name, value);
}

static bool uses_kvm(const DomainSpec *spec)
{
    return spec->profile->accelerator == RECORD__ACCELERATOR__ACCELERATOR_KVM;
}

/* libvirt does not know every feature, so a CPU that is recorded in full is given to QEMU directly,
 * where it replaces the model that is named here. */
static void add_cpu(GString *xml, const DomainSpec *spec)
{
    const Record__Profile *profile = spec->profile;
    line(xml, "  <cpu mode='custom' match='exact' check='none'>");
    line(xml, "    <model fallback='forbid'>%s</model>",
         profile->cpu ? "qemu64" : profile->cpu_model);
    line(xml, "    <topology sockets='1' cores='%" PRIu32 "' threads='1'/>", profile->cpus);
    if (!profile->cpu && !uses_kvm(spec))
        line(xml, "    <feature policy='require' name='rdrand'/>");
    line(xml, "  </cpu>");
}

static void add_machine(GString *xml, const DomainSpec *spec)
{
    const Record__Profile *profile = spec->profile;
    line(xml, "  <memory unit='bytes'>%" PRIu64 "</memory>", profile->memory_bytes);
    line(xml, "  <vcpu>%" PRIu32 "</vcpu>", profile->cpus);
    line(xml, "  <os>");
    line(xml, "    <type arch='x86_64' machine='%s'>hvm</type>", profile->machine_type);
    if (spec->boot) {
        line(xml, "    <kernel>%s/" DOMAIN_KERNEL "</kernel>", spec->directory);
        line(xml, "    <initrd>%s/" DOMAIN_INITRAMFS "</initrd>", spec->directory);
        /* An emulated CPU does not speculate, and guarding against that is slow on one. A kernel
         * that measures its TSC while a busy host stalls it can be wrong several times over. */
        g_autofree char *emulated =
            g_strdup_printf(" mitigations=off tsc_early_khz=%" PRIu32, spec->tsc_khz);
        line(xml, "    <cmdline>%s%s</cmdline>", profile->boot->command_line,
             uses_kvm(spec) ? "" : emulated);
    }
    line(xml, "  </os>");
    line(xml, "  <features><acpi/><apic/><vmport state='off'/></features>");
    add_cpu(xml, spec);
    line(xml, "  <clock offset='utc'><timer name='hpet' present='no'/></clock>");
    line(xml, "  <pm><suspend-to-mem enabled='no'/><suspend-to-disk enabled='no'/></pm>");
    /* A restored guest has no BIOS to reset into, so a reboot is the engine's job. */
    line(xml, "  <on_poweroff>destroy</on_poweroff>");
    line(xml, "  <on_reboot>destroy</on_reboot>");
    line(xml, "  <on_crash>destroy</on_crash>");
}

static bool is_logged(const DomainSpec *spec)
{
    return spec->mode != DOMAIN_ORDINARY;
}

static void add_devices(GString *xml, const DomainSpec *spec)
{
    line(xml, "  <devices>");
    line(xml, "    <emulator>%s</emulator>", spec->emulator);
    line(xml, "    <controller type='usb' model='none'/>");
    line(xml, "    <memballoon model='none'/>");
    line(xml, "    <serial type='%s'>", is_logged(spec) ? "null" : "unix");
    if (!is_logged(spec))
        line(xml, "      <source mode='bind' path='%s/" DOMAIN_CONSOLE_SOCKET "'/>",
             spec->directory);
    line(xml, "      <target type='isa-serial' port='0'/>");
    line(xml, "    </serial>");
    line(xml, "    <serial type='null'><target type='isa-serial' port='1'/></serial>");
    line(xml, "    <controller type='virtio-serial' index='0' ports='2'>");
    line(xml, "      <address type='pci' bus='0' slot='0x03' function='0'/>");
    line(xml, "    </controller>");
    /* QEMU does not log when a socket connects, or when one that was full has room again. */
    line(xml, "    <channel type='%s'>", is_logged(spec) ? "pipe" : "unix");
    if (is_logged(spec))
        line(xml, "      <source path='%s/" DOMAIN_AGENT_PIPES "'/>", spec->directory);
    else
        line(xml, "      <source mode='bind' path='%s/" DOMAIN_AGENT_SOCKET "'/>", spec->directory);
    line(xml, "      <target type='virtio' name='tine.agent'/>");
    line(xml, "      <address type='virtio-serial' controller='0' bus='0' port='1'/>");
    line(xml, "    </channel>");
    line(xml, "    <rng model='virtio'>");
    /* Every draw is then as large as one of RDRAND, so that a log's can be checked. The period
     * never ends: going on from a breakpoint would begin the next, with a timer that no log has. */
    if (is_logged(spec))
        line(xml, "      <rate period='2147483647' bytes='8'/>");
    line(xml, "      <backend model='builtin'/>");
    line(xml, "      <address type='pci' bus='0' slot='0x04' function='0'/>");
    line(xml, "    </rng>");
    line(xml, "    <panic model='isa'><address type='isa' iobase='0x505'/></panic>");
    line(xml, "  </devices>");
}

static void add_disk(GString *xml, const DomainSpec *spec)
{
    /* libvirt would drop both delays. Past reconnect-delay the guest pauses, and sees no error. The
     * geometry keeps QEMU from reading the disk to guess one. */
    option(xml, "-blockdev",
           "driver=nbd,node-name=disk,server.type=unix,server.path=%s,export=%s,"
           "reconnect-delay=30,open-timeout=30,discard=unmap",
           spec->disk_socket, spec->export_name);
    if (is_logged(spec))
        option(xml, "-blockdev", "driver=blkreplay,node-name=logged,image=disk,discard=unmap");
    option(xml, "-device",
           "virtio-blk-pci,id=disk0,drive=%s,addr=0x10,num-queues=1,werror=stop,rerror=stop,"
           "cyls=16383,heads=16,secs=63",
           is_logged(spec) ? "logged" : "disk");
}

/* A hub with a spare port takes every frame at once, where a socket may be full. In a replay
 * nothing else is plugged into it. */
static void add_hub(GString *xml, const DomainSpec *spec)
{
    option(xml, "-netdev", "hubport,id=logged,hubid=0");
    option(xml, "-netdev", "hubport,id=spare,hubid=0");
    if (spec->mode == DOMAIN_RECORD)
        option(xml, "-netdev", "hubport,id=uplink,hubid=0,netdev=net");
    option(xml, "-object", "filter-replay,id=filter,netdev=logged");
}

static void add_nic(GString *xml, const DomainSpec *spec)
{
    option(xml, "-netdev", "stream,id=net,server=on,addr.type=unix,addr.path=%s/%s",
           spec->directory, DOMAIN_NETWORK_SOCKET);
    if (is_logged(spec))
        add_hub(xml, spec);
    /* The timer runs on the guest's clock. Otherwise frames leave when QEMU gets round to it. */
    option(xml, "-device", "virtio-net-pci,id=net0,netdev=%s,addr=0x11,mac=%s,romfile=",
           is_logged(spec) ? "logged,tx=timer" : "net", "52:54:00:74:69:6e");
}

static void add_log(GString *xml, const DomainSpec *spec)
{
    /* With shift=auto, QEMU may change the shift after it has told the CPU how far the next timer
     * is. The guest then runs past that timer, and a replay spins there for ever: it stops the CPU
     * for a timer that is due, and the log does not let it fire. */
    option(xml, "-icount", "shift=%d,rr=%s,rrfile=%s/" DOMAIN_REPLAY_LOG, DOMAIN_ICOUNT_SHIFT,
           spec->mode == DOMAIN_RECORD ? "record" : "replay", spec->directory);
    /* QEMU logs a character device only if -serial names it. The machine has no port for a fifth,
     * so that one stays the agent's. */
    for (int port = 0; port < ISA_SERIAL_PORTS; port++)
        option(xml, "-serial", "none");
    option(xml, "-serial", "chardev:charchannel0");
    /* These would interrupt the guest by the host's clock. */
    option(xml, "-global", "migration.announce-rounds=0");
    if (spec->mode == DOMAIN_DEBUG) {
        option(xml, "-chardev", "socket,id=debugger,server=on,wait=off,path=%s/%s", spec->directory,
               DOMAIN_DEBUGGER_SOCKET);
        option(xml, "-gdb", "chardev:debugger");
    }
}

static void add_options(GString *xml, const DomainSpec *spec)
{
    line(xml, "  <qemu:commandline>");
    /* The mapper puts a memory image in its place. */
    option(xml, "-object", "memory-backend-memfd,id=ram,size=%" PRIu64 ",share=off",
           spec->profile->memory_bytes);
    option(xml, "-machine", "memory-backend=ram,suppress-vmdesc=on");

    if (spec->profile->cpu) {
        g_autofree char *cpu = cpu_to_option(spec->profile->cpu);
        option(xml, "-cpu", "%s", cpu);
    }
    add_disk(xml, spec);
    add_nic(xml, spec);
    if (profile_traits(spec->profile)->has_balloon)
        option(xml, "-device", "virtio-balloon-pci,id=balloon,addr=0x12,free-page-reporting=on");
    if (is_logged(spec))
        add_log(xml, spec);

    option(xml, "-chardev", "socket,id=tine,server=on,wait=off,path=%s/%s", spec->directory,
           DOMAIN_MONITOR_SOCKET);
    option(xml, "-qmp", "chardev:tine");
    /* For an engine that was not running when the guest ended; see events.c. */
    option(xml, "-trace", "qemu_system_shutdown_request");
    option(xml, "-trace", "qemu_anon_ram_alloc");

    /* Device state is saved without the section that a migration begins with. */
    option(xml, "-global", "migration.send-configuration=off");
    if (!spec->boot)
        option(xml, "-incoming", "defer");
    line(xml, "    <qemu:env name='%s' value='%s/%s'/>", MAPPER_SOCKET_VARIABLE, spec->directory,
         DOMAIN_MAPPER_SOCKET);
    /* What a discarded page holds depends on the memory image, which a replay need not share. */
    if (is_logged(spec))
        line(xml, "    <qemu:env name='%s' value='1'/>", MAPPER_KEEP_VARIABLE);
    line(xml, "  </qemu:commandline>");

    /* Otherwise libvirt asks QEMU for some 400 properties of the CPU, one by one. */
    line(xml, "  <qemu:capabilities>");
    line(xml, "    <qemu:del capability='cpu-unavailable-features'/>");
    line(xml, "  </qemu:capabilities>");
}

char *domain_xml(const DomainSpec *spec)
{
    GString *xml = g_string_new(NULL);
    line(xml, "<domain type='%s' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>",
         uses_kvm(spec) ? "kvm" : "qemu");
    line(xml, "  <name>%s</name>", spec->name);
    add_machine(xml, spec);
    add_devices(xml, spec);
    add_options(xml, spec);
    line(xml, "</domain>");
    return g_string_free(xml, false);
}

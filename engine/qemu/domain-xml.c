/* Saved device state loads only into the same devices at the same addresses, so what the guest can
 * see here is part of the format: changing it takes a new PROFILE_VERSION. Devices that libvirt
 * cannot describe fully are given to QEMU directly. */
#include "engine/qemu/domain-xml.h"

#include <glib.h>
#include <inttypes.h>

#include "snapshot/memory/mapper/protocol.h"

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

static void add_board(GString *xml, const DomainSpec *spec)
{
    const Record__Profile *profile = spec->profile;
    line(xml, "  <memory unit='bytes'>%" PRIu64 "</memory>", profile->memory_bytes);
    line(xml, "  <vcpu>%" PRIu32 "</vcpu>", profile->cpus);
    line(xml, "  <os>");
    line(xml, "    <type arch='x86_64' machine='%s'>hvm</type>", profile->machine_type);
    if (spec->boot) {
        line(xml, "    <kernel>%s/" DOMAIN_KERNEL "</kernel>", spec->directory);
        line(xml, "    <initrd>%s/" DOMAIN_INITRAMFS "</initrd>", spec->directory);
        /* An emulated CPU does not speculate, and guarding against that is dear on one. */
        line(xml, "    <cmdline>%s%s</cmdline>", profile->boot->command_line,
             uses_kvm(spec) ? "" : " mitigations=off");
    }
    line(xml, "  </os>");
    line(xml, "  <features><acpi/><apic/><vmport state='off'/></features>");
    line(xml, "  <cpu mode='custom' match='exact' check='none'>");
    line(xml, "    <model fallback='forbid'>%s</model>", profile->cpu_model);
    line(xml, "    <topology sockets='1' cores='%" PRIu32 "' threads='1'/>", profile->cpus);
    /* Some libraries mix this into every draw, which is all that sets their forks apart. */
    if (!uses_kvm(spec))
        line(xml, "    <feature policy='require' name='rdrand'/>");
    line(xml, "  </cpu>");
    line(xml, "  <clock offset='utc'><timer name='hpet' present='no'/></clock>");
    line(xml, "  <pm><suspend-to-mem enabled='no'/><suspend-to-disk enabled='no'/></pm>");
    /* A restored guest has no BIOS to reset into, so a reboot is the engine's job. */
    line(xml, "  <on_poweroff>destroy</on_poweroff>");
    line(xml, "  <on_reboot>destroy</on_reboot>");
    line(xml, "  <on_crash>destroy</on_crash>");
}

static void add_devices(GString *xml, const DomainSpec *spec)
{
    line(xml, "  <devices>");
    line(xml, "    <emulator>%s</emulator>", spec->emulator);
    line(xml, "    <controller type='usb' model='none'/>");
    /* A balloon would punch holes in the shared memory image. */
    line(xml, "    <memballoon model='none'/>");
    line(xml, "    <serial type='unix'>");
    line(xml, "      <source mode='bind' path='%s/" DOMAIN_CONSOLE_SOCKET "'/>", spec->directory);
    line(xml, "      <target type='isa-serial' port='0'/>");
    line(xml, "    </serial>");
    line(xml, "    <serial type='null'><target type='isa-serial' port='1'/></serial>");
    line(xml, "    <controller type='virtio-serial' index='0' ports='2'>");
    line(xml, "      <address type='pci' bus='0' slot='0x03' function='0'/>");
    line(xml, "    </controller>");
    line(xml, "    <channel type='unix'>");
    line(xml, "      <source mode='bind' path='%s/" DOMAIN_AGENT_SOCKET "'/>", spec->directory);
    line(xml, "      <target type='virtio' name='tine.agent'/>");
    line(xml, "      <address type='virtio-serial' controller='0' bus='0' port='1'/>");
    line(xml, "    </channel>");
    line(xml, "    <rng model='virtio'>");
    line(xml, "      <backend model='builtin'/>");
    line(xml, "      <address type='pci' bus='0' slot='0x04' function='0'/>");
    line(xml, "    </rng>");
    line(xml, "    <panic model='isa'><address type='isa' iobase='0x505'/></panic>");
    line(xml, "  </devices>");
}

static void add_options(GString *xml, const DomainSpec *spec)
{
    line(xml, "  <qemu:commandline>");
    /* The mapper puts a memory image in its place. */
    option(xml, "-object", "memory-backend-memfd,id=ram,size=%" PRIu64 ",share=off",
           spec->profile->memory_bytes);
    option(xml, "-machine", "memory-backend=ram,suppress-vmdesc=on");

    /* libvirt would drop reconnect-delay. Past that delay the guest pauses, and sees no error. The
     * geometry keeps QEMU from reading the disk to guess one. */
    option(xml, "-blockdev",
           "driver=nbd,node-name=disk,server.type=unix,server.path=%s,export=%s,"
           "reconnect-delay=30,discard=unmap",
           spec->disk_socket, spec->export_name);
    option(xml, "-device",
           "virtio-blk-pci,id=disk0,drive=disk,addr=0x10,num-queues=1,werror=stop,rerror=stop,"
           "cyls=16383,heads=16,secs=63");

    option(xml, "-netdev", "stream,id=net,server=on,addr.type=unix,addr.path=%s/%s",
           spec->directory, DOMAIN_NETWORK_SOCKET);
    option(xml, "-device",
           "virtio-net-pci,id=net0,netdev=net,addr=0x11,mac=%s,romfile=", "52:54:00:74:69:6e");

    option(xml, "-chardev", "socket,id=tine,server=on,wait=off,path=%s/%s", spec->directory,
           DOMAIN_MONITOR_SOCKET);
    option(xml, "-mon", "chardev=tine,mode=control");
    /* For an engine that was not there to hear the guest end; see adoption.c. */
    option(xml, "-trace", "qemu_system_shutdown_request");
    option(xml, "-trace", "qemu_anon_ram_alloc");

    /* Device state is saved without the section that a migration begins with. */
    option(xml, "-global", "migration.send-configuration=off");
    if (!spec->boot)
        option(xml, "-incoming", "defer");
    line(xml, "    <qemu:env name='%s' value='%s/%s'/>", MAPPER_SOCKET_VARIABLE, spec->directory,
         DOMAIN_MAPPER_SOCKET);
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
    add_board(xml, spec);
    add_devices(xml, spec);
    add_options(xml, spec);
    line(xml, "</domain>");
    return g_string_free(xml, false);
}

#include "tests/unit/jobs/fake-machine.h"

#include <sys/socket.h>

#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/link/link.h"
#include "engine/qemu/machine.h"
#include "engine/vm/qemu-process.h"
#include "guest-agent/wire/session.h"

struct Machine {
    char *id;
    char *folder;
    GArray *sockets; /* its ends of the connections */
    Link *link;
    bool has_guest;
    bool is_stalled;
    MachineEnd end;
    MachineEventFunc notify;
    void *data;
    int memory;
    Tree image;
};

struct Ram {
    Machine *machine;
    Store *store;
    Pin *pin;
};

/* One mutex guards the host and every machine. As libvirt's thread does, it is held for an event.
 */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Condition changed;
static FakeHost host;
static GSList *machines;
static _Thread_local Machine *last_connected;

atomic_bool fake_machines_are_frozen;

FakeHost *fake_host_lock(void)
{
    pthread_mutex_lock(&mutex);
    return &host;
}

void fake_host_unlock(void)
{
    condition_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

FakeHost fake_host(void)
{
    LOCK_SCOPE(&mutex);
    return host;
}

static Machine *find(const char *id)
{
    for (GSList *each = machines; each; each = each->next)
        if (g_str_equal(((Machine *)each->data)->id, id))
            return each->data;
    return NULL;
}

void fake_guest_write(const char *id, int value)
{
    LOCK_SCOPE(&mutex);
    if (find(id))
        find(id)->memory = value;
}

int fake_guest_read(const char *id)
{
    LOCK_SCOPE(&mutex);
    return find(id) ? find(id)->memory : -1;
}

static void end_machine(Machine *machine, MachineEnd end)
{
    if (!machine || machine->end != MACHINE_RUNNING)
        return;
    machine->end = end;
    if (machine->notify && !host.loses_events)
        machine->notify(end, NULL, machine->data);
    condition_broadcast(&changed);
}

void fake_machine_end(const char *id, MachineEnd end)
{
    LOCK_SCOPE(&mutex);
    end_machine(find(id), end);
}

void fake_machine_stall(const char *id)
{
    LOCK_SCOPE(&mutex);
    Machine *machine = find(id);
    if (!machine || !machine->notify || machine->end != MACHINE_RUNNING)
        return;
    machine->is_stalled = true;
    machine->notify(MACHINE_RUNNING, "the disk is full", machine->data);
}

/* engine/vm/driver.h. A Driver, a Hypervisor and the capabilities are all just the Home. */

Driver *driver_open(Home *home, GError **error)
{
    return (Driver *)home;
}

void driver_close(Driver *driver, bool vms_running)
{
}

bool driver_start(Driver *driver, GError **error)
{
    return g_mkdir_with_parents(home_exports_directory((Home *)driver), 0700) == 0;
}

bool driver_repair(Driver *driver, GError **error)
{
    return true;
}

unsigned driver_repair_count(const Driver *driver)
{
    return 0;
}

Home *driver_home(const Driver *driver)
{
    return (Home *)driver;
}

const GPtrArray *driver_found_processes(const Driver *driver)
{
    static const GPtrArray none;
    return &none;
}

const Runtime *driver_runtime(const Driver *driver)
{
    g_assert_not_reached();
}

Hypervisor *driver_hypervisor(const Driver *driver)
{
    return (Hypervisor *)driver;
}

QemuCapabilities *driver_capabilities(const Driver *driver)
{
    return (QemuCapabilities *)driver;
}

/* engine/qemu */

const char *qemu_capabilities_machine_type(QemuCapabilities *capabilities,
                                           Record__Accelerator accelerator, GError **error)
{
    return "pc";
}

bool qemu_capabilities_has_kvm(QemuCapabilities *capabilities)
{
    return true;
}

const char *qemu_capabilities_find_cpu_model(QemuCapabilities *capabilities,
                                             Record__Accelerator accelerator, const char *name,
                                             GError **error)
{
    return name;
}

bool qemu_capabilities_choose_hardware(QemuCapabilities *capabilities, Record__Profile *profile,
                                       GError **error)
{
    return true;
}

unsigned qemu_capabilities_refresh(QemuCapabilities *capabilities)
{
    return 0;
}

bool qemu_capabilities_check(QemuCapabilities *capabilities, const Record__Profile *profile,
                             GError **error)
{
    return true;
}

static void close_socket(void *fd)
{
    fd_clear(fd);
}

Machine *machine_launch(Hypervisor *hypervisor, const MachineSpec *spec, GError **error)
{
    Machine *machine = g_new0(Machine, 1);
    machine->id = id_generate();
    machine->folder = g_strdup(home_directory((Home *)hypervisor));
    machine->sockets = g_array_new(false, false, sizeof(int));
    g_array_set_clear_func(machine->sockets, close_socket);
    LOCK_SCOPE(&mutex);
    machines = g_slist_prepend(machines, machine);
    if (spec->kernel) {
        host.boots++;
        host.last_booter = g_thread_self();
    }
    return machine;
}

Machine *machine_adopt(Hypervisor *hypervisor, const char *id, pid_t pid, bool survives,
                       MachineEnd *end, GError **error)
{
    LOCK_SCOPE(&mutex);
    Machine *machine = find(id);
    *end = machine->end;
    if (*end == MACHINE_RUNNING)
        return machine;
    pthread_mutex_unlock(&mutex);
    machine_kill(machine);
    machine_free(machine);
    pthread_mutex_lock(&mutex);
    return NULL;
}

void machine_kill(Machine *machine)
{
    LOCK_SCOPE(&mutex);
    machines = g_slist_remove(machines, machine);
    host.running_guests -= machine->has_guest;
    machine->notify = NULL;
}

/* One that has not been killed stays, for the next engine. */
void machine_free(Machine *machine)
{
    LOCK_SCOPE(&mutex);
    machine->notify = NULL;
    machine->link = NULL;
    if (g_slist_find(machines, machine))
        return;
    g_array_unref(machine->sockets);
    g_free(machine->folder);
    g_free(machine->id);
    g_free(machine);
}

static void *report_death(void *data)
{
    g_autofree char *id = data;
    fake_machine_end(id, MACHINE_DIED);
    return NULL;
}

void machine_set_frozen(const Machine *machine, bool frozen)
{
}

void machine_send_kill(const Machine *machine)
{
    /* The caller has its VM's mutex, which the event takes. */
    g_thread_unref(g_thread_new(NULL, report_death, g_strdup(machine->id)));
}

void machine_watch(Machine *machine, MachineEventFunc notify, void *data)
{
    LOCK_SCOPE(&mutex);
    machine->notify = notify;
    machine->data = data;
    if (notify && machine->end != MACHINE_RUNNING)
        notify(machine->end, NULL, data);
}

MachineEnd machine_await_end(Machine *machine, unsigned timeout_ms)
{
    LOCK_SCOPE(&mutex);
    return machine->end;
}

static bool check_alive(Machine *machine, GError **error)
{
    return machine_await_end(machine, 0) == MACHINE_RUNNING ||
           fail(error, TINE_ERROR_UNAVAILABLE, "QEMU has gone");
}

bool machine_pause(Machine *machine, GError **error)
{
    fake_host_lock()->waiting_calls++;
    while (host.pauses_hang)
        condition_wait(&changed, &mutex, NULL, TIME_NEVER);
    host.waiting_calls--;
    fake_host_unlock();
    return check_alive(machine, error);
}

bool machine_await_loop_iteration(Machine *machine, GError **error)
{
    return check_alive(machine, error);
}

bool machine_resume(Machine *machine, GError **error)
{
    fake_host_lock()->running_guests += !machine->has_guest;
    machine->has_guest = true;
    machine->is_stalled = false;
    fake_host_unlock();
    return check_alive(machine, error);
}

bool machine_load(Machine *machine, GBytes *devices, GError **error)
{
    FakeHost *locked = fake_host_lock();
    bool fails = locked->loads_to_fail > 0 && --locked->loads_to_fail == 0;
    fake_host_unlock();
    return fails ? fail(error, TINE_ERROR_FAILED, "the devices did not load")
                 : machine_resume(machine, error);
}

int machine_connect(Machine *machine, const char *socket_name, GError **error)
{
    int ends[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    g_array_append_val(machine->sockets, ends[1]);
    last_connected = machine;
    return ends[0];
}

int machine_make_devices_file(Machine *machine, GError **error)
{
    return dup(STDERR_FILENO);
}

void machine_begin_save(Machine *machine)
{
}

GBytes *machine_finish_save(Machine *machine, int fd, GError **error)
{
    return check_alive(machine, error) ? g_bytes_new("devices", 7) : NULL;
}

bool machine_check_not_frozen(const Machine *machine, GError **error)
{
    return !fake_machines_are_frozen || fail(error, TINE_ERROR_WRONG_STATE, "QEMU is frozen");
}

const char *machine_id(const Machine *machine)
{
    return machine->id;
}

pid_t machine_pid(const Machine *machine)
{
    return getpid();
}

char *machine_path(const Machine *machine, const char *name)
{
    return g_strconcat(machine->folder, "/", machine->id, name, NULL);
}

const char *machine_describe_end(MachineEnd end)
{
    return end == MACHINE_PANICKED ? "it panicked" : "it ended";
}

char *machine_last_error(Machine *machine)
{
    return NULL;
}

bool machine_has_folder(Machine *machine)
{
    return true;
}

bool machine_is_unmanaged(const Machine *machine)
{
    return false;
}

bool machine_is_unreachable(Machine *machine)
{
    return false;
}

void machine_protect_from_libvirt(const char *runtime_directory, const char *id, pid_t pid)
{
}

void machine_sweep(Hypervisor *hypervisor, GHashTable *keep)
{
}

void machine_reserve_status_space(Machine *machine)
{
}

/* snapshot/memory/ram.h. The guest's number is at the start of its first page. */

Ram *ram_open(Store *store, pid_t pid, int mapper_fd, uint64_t size_bytes, GError **error)
{
    close(mapper_fd);
    Ram ram = {last_connected, store, pin_new(store, &last_connected->image, 1)};
    return g_memdup2(&ram, sizeof ram);
}

void ram_free(Ram *ram)
{
    pin_free(ram->pin);
    g_free(ram);
}

const Tree *ram_image(const Ram *ram)
{
    return &ram->machine->image;
}

bool ram_move(Ram *ram, const MemoryImage *image, const TreeDiff *between, int held_fd,
              GError **error)
{
    ram->machine->image = image->tree;
    pin_free(ram->pin);
    ram->pin = pin_new(ram->store, &image->tree, 1);
    return true;
}

bool ram_load(Ram *ram, const MemoryImage *image, GError **error)
{
    int value;
    g_assert_cmpint(pread(image->fd, &value, sizeof value, 0), ==, sizeof value);
    if (image->patch->count > 0)
        memcpy(&value, image->patch->pages, sizeof value);
    fake_guest_write(ram->machine->id, value);
    return ram_move(ram, image, NULL, -1, error);
}

bool ram_check(const Ram *ram, GError **error)
{
    return true;
}

bool ram_store_ahead(Ram *ram, size_t least_pages, Ingest *ingest, Tree *base, size_t *count,
                     GError **error)
{
    *base = ram->machine->image;
    *count = 0;
    return true;
}

void ram_end_storing_ahead(Ram *ram)
{
}

RamPages *ram_make_room(Ram *ram, GError **error)
{
    return ram_pages_new(1, error);
}

RamPages *ram_copy_changed(Ram *ram, RamPages *room, GError **error)
{
    int value = fake_guest_read(ram->machine->id);
    ram_pages_set_numbers(room, &(uint64_t){0}, 1);
    memset(room->pages, 0, PAGE_BYTES);
    memcpy(room->pages, &value, sizeof value);
    return ram_pages_ref(room);
}

/* The agent */

static Machine *find_by_link(const Link *link)
{
    for (GSList *each = machines; each; each = each->next) {
        Machine *machine = each->data;
        if (machine->link == link && machine->end == MACHINE_RUNNING && machine->notify)
            return machine;
    }
    return NULL;
}

static bool answer(Link *link, bool powers_off, Task *task, GError **error)
{
    LOCK_SCOPE(&mutex);
    for (Machine *machine; (machine = find_by_link(link));) {
        if (!task_check(task, error))
            return false;
        if (!host.hangs && !machine->is_stalled) {
            end_machine(powers_off ? machine : NULL, MACHINE_POWERED_OFF);
            return true;
        }
        host.waiting_calls++;
        condition_wait(&changed, &mutex, task, TIME_NEVER);
        host.waiting_calls--;
    }
    return fail(error, TINE_ERROR_UNAVAILABLE, "the guest has gone");
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming):
 * the linker chooses these names. */
__typeof__(link_attach) __real_link_attach, __wrap_link_attach;
__typeof__(link_ping) __wrap_link_ping, __wrap_link_await_agent, __wrap_link_power_off;
__typeof__(link_prepare) __wrap_link_prepare;
__typeof__(link_agent_revision) __wrap_link_agent_revision;
char *__wrap_program_find_own(const char *name, GError **error);

void __wrap_link_attach(Link *link, int fd, LinkSession session)
{
    __real_link_attach(link, fd, session);
    LOCK_SCOPE(&mutex);
    last_connected->link = link;
}

bool __wrap_link_ping(Link *link, unsigned timeout_ms, Task *task, GError **error)
{
    return answer(link, false, task, error);
}

bool __wrap_link_await_agent(Link *link, unsigned timeout_ms, Task *task, GError **error)
{
    return answer(link, false, task, error);
}

bool __wrap_link_prepare(Link *link, Preparation *preparation, unsigned timeout_ms, Task *task,
                         GError **error)
{
    return answer(link, false, task, error);
}

bool __wrap_link_power_off(Link *link, unsigned timeout_ms, Task *task, GError **error)
{
    return answer(link, true, task, error);
}

uint32_t __wrap_link_agent_revision(Link *link)
{
    return AGENT_REVISION;
}

/* For the agent that a boot is given. Any small file does. */
char *__wrap_program_find_own(const char *name, GError **error)
{
    return g_strdup("/etc/passwd");
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */

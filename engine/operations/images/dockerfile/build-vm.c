#include "engine/operations/images/dockerfile/build-vm.h"

#include <netdb.h>

#include "cow-store/base/text.h"
#include "engine/audit/audit.h"
#include "engine/audit/items.pb-c.h"
#include "engine/host/io/tcp-socket.h"
#include "engine/network/rules/rule.h"
#include "engine/operations/images/image.h"
#include "images/debian/mirrors.h"
#include "images/dockerfile/apt-route.h"

enum {
    ANSWER_TIMEOUT_MS = 120 * 1000,
    /* It writes out all that the step left in the guest's memory. */
    SETTLE_TIMEOUT_MS = 30 * 60 * 1000,
};

struct BuildVm {
    ScratchVm *vm;
    Task *task;
    bool has_network;    /* the build's policy is in force */
    GStrv apt_variables; /* which lead apt to the host's mirrors */
};

BuildVm *build_vm_open(Engine *engine, const Record__Profile *profile, const Tree *disk, Task *task,
                       GError **error)
{
    ScratchVm *vm = image_boot_without_init(engine, profile, disk, task, error);
    return vm ? g_memdup2(&(BuildVm){.vm = vm, .task = task}, sizeof(BuildVm)) : NULL;
}

void build_vm_free(BuildVm *builder)
{
    scratch_vm_free(builder->vm);
    g_strfreev(builder->apt_variables);
    g_free(builder);
}

static bool settle(BuildVm *builder, GError **error)
{
    Agent__Empty empty = AGENT__EMPTY__INIT;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_SETTLE;
    request.settle = &empty;
    void *reply = link_call(builder->vm->link, &request, &agent__empty__descriptor,
                            SETTLE_TIMEOUT_MS, builder->task, error);
    protobuf_c_message_free_unpacked(reply, NULL);
    return reply != NULL;
}

bool build_vm_capture(BuildVm *builder, Ingest *ingest, Tree *disk, GError **error)
{
    Vm *vm = builder->vm;
    if (!settle(builder, error) || !machine_pause(vm->process->machine, error))
        return false;
    disk_seal(vm->disk);
    return machine_resume(vm->process->machine, error) &&
           disk_ingest(vm->disk, ingest, disk, error);
}

bool build_vm_rebase(BuildVm *builder, GError **error)
{
    return disk_rebase(builder->vm->disk, error);
}

/* COPY */

static Agent__FileType type_of(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFDIR:
        return AGENT__FILE_TYPE__FILE_TYPE_DIRECTORY;
    case S_IFLNK:
        return AGENT__FILE_TYPE__FILE_TYPE_SYMLINK;
    case S_IFIFO:
        return AGENT__FILE_TYPE__FILE_TYPE_FIFO;
    default:
        return AGENT__FILE_TYPE__FILE_TYPE_FILE;
    }
}

/* `mode` is -1 for the file's own. */
static bool send_entry(BlockingStream *stream, const char *path, const ContextFile *file, int mode,
                       GError **error)
{
    Agent__FileInfo entry = AGENT__FILE_INFO__INIT;
    entry.path = bytes_of_text(path);
    entry.type = type_of(file->mode);
    entry.mode = mode < 0 ? file->mode & ALLPERMS : (mode_t)mode;
    entry.modified_unix_s = file->modified.tv_sec;
    entry.modified_ns = (uint32_t)file->modified.tv_nsec;
    entry.link_target = bytes_of_text(file->target);
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ENTRY;
    part.entry = &entry;
    return blocking_stream_send(stream, &part.base, error);
}

static bool send_content(const uint8_t *bytes, size_t size, void *stream, GError **error)
{
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_DATA;
    part.data = (ProtobufCBinaryData){size, (uint8_t *)bytes};
    return blocking_stream_send(stream, &part.base, error);
}

static bool send_attributes(BlockingStream *stream, const ContextFile *file, GError **error)
{
    Agent__ExtendedAttribute attribute = AGENT__EXTENDED_ATTRIBUTE__INIT;
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ATTRIBUTE;
    part.attribute = &attribute;
    for (GTreeNode *node = file->attributes ? g_tree_node_first(file->attributes) : NULL; node;
         node = g_tree_node_next(node)) {
        attribute.name = bytes_of_text(g_tree_node_key(node));
        attribute.value.data =
            (uint8_t *)g_bytes_get_data(g_tree_node_value(node), &attribute.value.len);
        if (!blocking_stream_send(stream, &part.base, error))
            return false;
    }
    return true;
}

static BlockingStream *install_begin(BuildVm *builder, const char *folder, const char *owner,
                                     GError **error)
{
    Agent__Install install = AGENT__INSTALL__INIT;
    install.folder = bytes_of_text(folder);
    install.owner = (char *)owner;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_INSTALL;
    request.install = &install;
    g_autoptr(BlockingStream) stream = blocking_stream_open(
        builder->vm->link, &request, &agent__upload_response__descriptor, builder->task, error);
    return stream && send_entry(stream, "", &(ContextFile){.mode = S_IFDIR}, -1, error)
               ? g_steal_pointer(&stream)
               : NULL;
}

/* Makes it for root, with its parents, unless it exists. */
static bool make_folder(BuildVm *builder, const char *path, GError **error)
{
    g_autoptr(BlockingStream) stream = install_begin(builder, path, "", error);
    return stream && blocking_stream_finish(stream, error);
}

static bool write_file(BuildVm *builder, const char *folder, const char *name, const char *text,
                       GError **error)
{
    g_autoptr(BlockingStream) stream = install_begin(builder, folder, "", error);
    return stream && send_entry(stream, name, &(ContextFile){.mode = S_IFREG | 0644}, -1, error) &&
           send_content((const uint8_t *)text, strlen(text), stream, error) &&
           blocking_stream_finish(stream, error);
}

/* Whatever is wrong with the path shows again when it is written. */
static bool is_folder(BuildVm *builder, const char *path)
{
    Agent__StatRequest stat = AGENT__STAT_REQUEST__INIT;
    stat.path = bytes_of_text(path);
    stat.follow = true;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_STAT;
    request.stat = &stat;
    Agent__FileInfo *info = link_call(builder->vm->link, &request, &agent__file_info__descriptor,
                                      ANSWER_TIMEOUT_MS, builder->task, NULL);
    bool found = info && info->type == AGENT__FILE_TYPE__FILE_TYPE_DIRECTORY;
    agent__file_info__free_unpacked(info, NULL);
    return found;
}

bool build_vm_copy(BuildVm *builder, const Step *step, const Selection *selection, GError **error)
{
    bool into_folder =
        step->into_folder || selection->folder_sources > 0 || is_folder(builder, step->path);
    if (!into_folder && selection->file_sources > 1)
        return fail(error, TINE_ERROR_INVALID,
                    "several files need a folder to go to; end the destination with a slash");
    g_autofree char *folder = into_folder ? g_strdup(step->path) : g_path_get_dirname(step->path);
    g_autofree char *new_name = into_folder ? NULL : g_path_get_basename(step->path);

    g_autoptr(BlockingStream) stream = install_begin(builder, folder, step->user, error);
    if (!stream)
        return false;
    for (unsigned i = 0; i < selection->files->len; i++) {
        const Selected *selected = &g_array_index(selection->files, Selected, i);
        if (!send_entry(stream, new_name ?: selected->path, selected->file, step->mode, error) ||
            !context_read(selection->context, selected->file, send_content, stream, error) ||
            !send_attributes(stream, selected->file, error))
            return false;
    }
    return blocking_stream_finish(stream, error);
}

/* RUN */

static void add_rule(GPtrArray *rules, const char *host, int port)
{
    g_autofree char *rule = tcp_endpoint_format(host, port);
    Rule parsed;
    if (rule_parse(rule, &parsed, NULL) && (parsed.kind == RULE_NAME || parsed.kind == RULE_RANGE))
        g_ptr_array_add(rules, g_steal_pointer(&rule));
}

/* A rule for a name leads to no private address, so each of those gets a rule of its own. */
static void add_endpoint(GPtrArray *rules, const Endpoint *endpoint)
{
    add_rule(rules, endpoint->host, endpoint->port);
    struct addrinfo *found;
    if (g_str_equal(endpoint->host, HOST_NAME) ||
        getaddrinfo(endpoint->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found))
        return;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        Address address;
        if (address_from_socket(each->ai_addr, &address) && address_find_closed_range(&address)) {
            g_autofree char *text = address_format(&address);
            add_rule(rules, text, endpoint->port);
        }
    }
    freeaddrinfo(found);
}

/* `asked`, with rules for the host's apt mirrors. Sets `*apt_settings` to an apt.conf that the
 * guest needs to reach them, or to NULL. */
static Policy *allow_mirrors(const Record__Policy *asked, const char *debian_mirror,
                             char **apt_settings, Task *task, GError **error)
{
    g_autofree char *host_settings = NULL;
    g_auto(GStrv) uris = mirrors_list(RECIPE_RELEASE, debian_mirror, &host_settings, task);
    g_auto(GStrv) environment = g_get_environ();
    g_autoptr(AptRoute) route = apt_route_new(uris, host_settings, environment, HOST_NAME);
    g_autoptr(GPtrArray) rules = g_ptr_array_new_with_free_func(g_free);
    for (unsigned i = 0; i < route->endpoints->len; i++)
        add_endpoint(rules, &g_array_index(route->endpoints, Endpoint, i));

    Record__Policy mirrors = RECORD__POLICY__INIT;
    mirrors.allow = (char **)rules->pdata;
    mirrors.n_allow = rules->len;
    *apt_settings = route->settings->len > 0 ? g_strdup(route->settings->str) : NULL;
    return policy_new(&mirrors, NULL, asked, error);
}

/* It is in memory, so the image does not keep it. */
#define APT_SETTINGS_FOLDER "/dev"
#define APT_SETTINGS_NAME "tine-apt.conf"

static bool open_network(BuildVm *builder, const Record__Policy *asked, GError **error)
{
    g_autofree char *settings = NULL;
    const char *debian_mirror = home_settings(builder->vm->platform->home)->debian_mirror;
    g_autoptr(Policy) policy = allow_mirrors(asked, debian_mirror, &settings, builder->task, error);
    if (!policy)
        return false;
    vm_set_policy(builder->vm, policy);
    builder->has_network = true;
    if (!settings)
        return true;
    builder->apt_variables =
        g_environ_setenv(NULL, "APT_CONFIG", APT_SETTINGS_FOLDER "/" APT_SETTINGS_NAME, true);
    return write_file(builder, APT_SETTINGS_FOLDER, APT_SETTINGS_NAME, settings, error);
}

static void variable_free(void *data)
{
    g_free(((Agent__Variable *)data)->key);
    g_free(data);
}

/* A secret's placeholder is not hidden by an ARG or ENV of its name. */
static void add_variables(GPtrArray *variables, GStrv assignments, const Policy *policy)
{
    for (; assignments && *assignments; assignments++) {
        Agent__Variable *variable = g_new(Agent__Variable, 1);
        agent__variable__init(variable);
        variable->key = variable->value = g_strdup(*assignments);
        strsep(&variable->value, "=");
        if (g_strv_contains(policy_secret_names(policy), variable->key))
            variable_free(variable);
        else
            g_ptr_array_add(variables, variable);
    }
}

static char *denial_describe(const Audit__Event *denial)
{
    static const char denied[] = "it was denied the network, and may need";
    if (denial->kind_case == AUDIT__EVENT__KIND_SECRET_REFUSED)
        return g_strdup_printf("%s --secret %s", denied, denial->secret_refused->binding);
    if (denial->kind_case == AUDIT__EVENT__KIND_LOOKUP)
        return g_strdup_printf("%s --allow %s", denied, denial->lookup->rule);
    if (*denial->connection->error)
        return g_strconcat("a connection failed: ", denial->connection->error, NULL);
    return g_strdup_printf("%s --allow %s", denied, denial->connection->rule);
}

/* NULL if the process was denied nothing. */
static char *describe_last_denial(Vm *vm, uint64_t process_id)
{
    g_autoptr(GBytes) packed = audit_denials(home_audit(vm->platform->home), vm->id, process_id);
    Audit__Events *denials =
        audit__events__unpack(NULL, g_bytes_get_size(packed), g_bytes_get_data(packed, NULL));
    char *text = denials && denials->n_events > 0
                     ? denial_describe(denials->events[denials->n_events - 1])
                     : NULL;
    audit__events__free_unpacked(denials, NULL);
    return text;
}

static bool check_exit(Vm *vm, uint64_t process_id, int status, int signal,
                       const BuildOptions *options, GError **error)
{
    if (signal)
        return fail(error, TINE_ERROR_FAILED, "the command was ended by signal %d%s", signal,
                    signal == SIGKILL ? "; if it ran out of memory, raise --memory" : "");
    g_autofree char *denial = describe_last_denial(vm, process_id);
    if (status != 0)
        return fail(error, TINE_ERROR_FAILED, "the command exited with status %d%s%s", status,
                    denial ? "; " : "", denial ?: "");
    g_autofree char *line =
        denial ? g_strdup_printf("tine: the command succeeded, but %s\n", denial) : NULL;
    return !line || options->show_output((const uint8_t *)line, strlen(line), options->data, error);
}

static bool await_exit(BuildVm *builder, BlockingStream *stream, const BuildOptions *options,
                       GError **error)
{
    uint64_t process_id = 0;
    for (const Agent__ProcessEvent *event;;) {
        if (!blocking_stream_receive(stream, (const void **)&event, error))
            return false;
        if (!event)
            return fail(error, TINE_ERROR_FAILED, "the VM's agent did not say how it ended");
        if (event->event_case == AGENT__PROCESS_EVENT__EVENT_STARTED)
            process_id = event->started->id;
        if (event->event_case == AGENT__PROCESS_EVENT__EVENT_OUTPUT &&
            !options->show_output(event->output->data.data, event->output->data.len, options->data,
                                  error))
            return false;
        if (event->event_case == AGENT__PROCESS_EVENT__EVENT_EXIT)
            return check_exit(builder->vm, process_id, event->exit->status, event->exit->signal,
                              options, error);
    }
}

bool build_vm_run(BuildVm *builder, const Step *step, const BuildOptions *options, GError **error)
{
    Vm *vm = builder->vm;
    if (!builder->has_network && !open_network(builder, &options->policy, error))
        return false;
    if (!make_folder(builder, step->path, error))
        return false;
    /* Each step needs this, since each capture removes the engine's certificate authority from the
     * guest. */
    if (vm_has_secrets(vm) && !guest_configure_secrets(vm, vm->policy, builder->task, error))
        return false;

    g_autoptr(GPtrArray) variables = g_ptr_array_new_with_free_func(variable_free);
    add_variables(variables, builder->apt_variables, vm->policy);
    add_variables(variables, step->proxies, vm->policy);
    add_variables(variables, step->environment, vm->policy);
    Agent__Start start = AGENT__START__INIT;
    start.command = step->words;
    start.n_command = g_strv_length(step->words);
    start.environment = (Agent__Variable **)variables->pdata;
    start.n_environment = variables->len;
    start.directory = step->path;
    start.user = step->user;
    g_autoptr(BlockingStream) stream = scratch_vm_exec(vm, &start, builder->task, error);
    return stream && await_exit(builder, stream, options, error);
}

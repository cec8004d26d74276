/* What the agent made is remembered by id, for as long as this process runs. A label would outlast
 * the process, but the user's own forks would inherit it, and so become the agent's too. Users who
 * want that can pass --label. */
#include "grpc-api/clients/mcp/tools/permissions.h"

#include <string.h>

#include "cow-store/base/scope.h"
#include "grpc-api/clients/cli/arguments/options.h"

struct Permissions {
    Templates templates;
    Tine__V1__Policy policy;
    Tine__V1__Schedule schedule;
    Tine__V1__ListRequest labelled;
    GPtrArray *images;
    GHashTable *given; /* ids */

    pthread_mutex_t lock;
    GHashTable *made; /* ids */
};

static GHashTable *id_set_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

static void put_labels(Invocation *invocation, ProtobufCMessage *request)
{
    invocation_put(invocation, request, "labels", "made-by", "mcp");
    invocation_put_pairs(invocation, request, "labels", "label");
}

static void permissions_read_options(Permissions *permissions, Invocation *invocation)
{
    Templates *templates = &permissions->templates;
    *templates = (Templates){
        TINE__V1__CREATE_REQUEST__INIT,
        TINE__V1__FORK_REQUEST__INIT,
        TINE__V1__TAKE_SNAPSHOT_REQUEST__INIT,
    };
    permissions->policy = policy_from_options(invocation);
    templates->create.policy = &permissions->policy;
    templates->create.schedule = schedule_from_options(invocation, &permissions->schedule);
    templates->fork.schedule = templates->create.schedule;
    templates->fork.no_idle_suspend = schedule_option_is_off(invocation, &option_idle_suspend);
    put_labels(invocation, &templates->create.base);
    put_labels(invocation, &templates->fork.base);
    put_labels(invocation, &templates->snapshot.base);

    tine__v1__list_request__init(&permissions->labelled);
    invocation_put_pairs(invocation, &permissions->labelled.base, "labels", "label");
}

static void permissions_give_image(Permissions *permissions, const char *name)
{
    if (!g_ptr_array_find_with_equal_func(permissions->images, name, g_str_equal, NULL))
        g_ptr_array_add(permissions->images, g_strdup(name));
}

static bool permissions_give(Permissions *permissions, char *reference, GError **error)
{
    auto_message Tine__V1__Resource *found = rpc_inspect(reference, error);
    if (!found)
        return false;
    if (found->kind_case == TINE__V1__RESOURCE__KIND_VM)
        g_hash_table_add(permissions->given, g_strdup(found->vm->id));
    else if (found->kind_case == TINE__V1__RESOURCE__KIND_SNAPSHOT)
        g_hash_table_add(permissions->given, g_strdup(found->snapshot->id));
    else if (found->kind_case == TINE__V1__RESOURCE__KIND_IMAGE)
        permissions_give_image(permissions, found->image->name);
    else
        return fail(error, TINE_ERROR_INVALID, "'%s' is not a VM, snapshot or image", reference);
    return true;
}

Permissions *permissions_new(Invocation *invocation, GError **error)
{
    g_autoptr(Permissions) permissions = g_new0(Permissions, 1);
    pthread_mutex_init(&permissions->lock, NULL);
    permissions->given = id_set_new();
    permissions->made = id_set_new();
    permissions->images = g_ptr_array_new_null_terminated(0, g_free, true);
    permissions_give_image(permissions, "base");
    permissions_give_image(permissions, "build");
    permissions_give_image(permissions, "browser");
    permissions_read_options(permissions, invocation);
    for (size_t i = 0; i < invocation->count; i++)
        if (!permissions_give(permissions, invocation->arguments[i], error))
            return NULL;
    return g_steal_pointer(&permissions);
}

void permissions_free(Permissions *permissions)
{
    g_ptr_array_unref(permissions->images);
    g_hash_table_unref(permissions->given);
    g_hash_table_unref(permissions->made);
    g_free(permissions);
}

const Templates *permissions_templates(const Permissions *permissions)
{
    return &permissions->templates;
}

const char *const *permissions_images(const Permissions *permissions)
{
    return (const char *const *)permissions->images->pdata;
}

void permissions_add(Permissions *permissions, const char *id)
{
    LOCK_SCOPE(&permissions->lock);
    g_hash_table_add(permissions->made, g_strdup(id));
}

static Tine__V1__ListResponse *list(Tine__V1__ListRequest request, ResourceKind kinds,
                                    GError **error)
{
    Tine__V1__Kind wanted[2];
    request.kinds = wanted;
    if (kinds & RESOURCE_VM)
        wanted[request.n_kinds++] = TINE__V1__KIND__KIND_VM;
    if (kinds & RESOURCE_SNAPSHOT)
        wanted[request.n_kinds++] = TINE__V1__KIND__KIND_SNAPSHOT;
    return rpc_call(VMS, "List", &request.base, error);
}

/* Labels never change, so a resource that matches once stays permitted. */
static bool permissions_add_labelled(Permissions *permissions, ResourceKind kinds, GError **error)
{
    if (permissions->labelled.n_labels == 0)
        return true;
    auto_message Tine__V1__ListResponse *listed = list(permissions->labelled, kinds, error);
    if (!listed)
        return false;
    for (size_t i = 0; i < listed->n_vms; i++)
        permissions_add(permissions, listed->vms[i]->id);
    for (size_t i = 0; i < listed->n_snapshots; i++)
        if (!listed->snapshots[i]->automatic)
            permissions_add(permissions, listed->snapshots[i]->id);
    return true;
}

static void resource_list_add_if_permitted(ResourceList *resources, Permissions *permissions,
                                           Resource resource)
{
    static const Tine__V1__Policy no_policy = TINE__V1__POLICY__INIT;
    resource.policy = resource.policy ?: &no_policy;
    resource.is_given = g_hash_table_contains(permissions->given, resource.id);
    LOCK_SCOPE(&permissions->lock);
    if (resource.is_given || g_hash_table_contains(permissions->made, resource.id))
        resources->items[resources->count++] = resource;
}

bool permissions_list(Permissions *permissions, ResourceKind kinds, ResourceList *resources,
                      GError **error)
{
    *resources = (ResourceList){0};
    if (permissions_add_labelled(permissions, kinds, error))
        resources->listed = list((Tine__V1__ListRequest)TINE__V1__LIST_REQUEST__INIT, kinds, error);
    const Tine__V1__ListResponse *listed = resources->listed;
    if (!listed)
        return false;
    resources->items = g_new(Resource, listed->n_vms + listed->n_snapshots);
    for (size_t i = 0; i < listed->n_vms; i++) {
        const Tine__V1__Vm *vm = listed->vms[i];
        resource_list_add_if_permitted(resources, permissions,
                                       (Resource){vm->id, vm->name, vm->policy, .vm = vm});
    }
    for (size_t i = 0; i < listed->n_snapshots; i++) {
        const Tine__V1__Snapshot *snapshot = listed->snapshots[i];
        resource_list_add_if_permitted(
            resources, permissions,
            (Resource){snapshot->id, snapshot->name, snapshot->policy, .snapshot = snapshot});
    }
    return true;
}

void resource_list_clear(ResourceList *resources)
{
    g_clear_pointer(&resources->items, g_free);
    message_free((void *)g_steal_pointer(&resources->listed));
}

static bool resource_is_named(const Resource *resource, const char *reference)
{
    const char *prefix = resource->vm ? "vm/" : "snapshot/";
    if (g_str_has_prefix(reference, prefix))
        reference += strlen(prefix);
    return g_str_equal(reference, resource->name);
}

const Resource *resource_list_find(const ResourceList *resources, const char *reference,
                                   ResourceKind kinds, GError **error)
{
    static const char *const nouns[] = {
        [RESOURCE_VM] = "VM", [RESOURCE_SNAPSHOT] = "snapshot", [RESOURCE_ANY] = "VM or snapshot"};
    const Resource *found = NULL;
    for (size_t i = 0; i < resources->count; i++) {
        const Resource *each = &resources->items[i];
        if (!(kinds & (each->vm ? RESOURCE_VM : RESOURCE_SNAPSHOT)) ||
            !resource_is_named(each, reference))
            continue;
        if (found) {
            fail(error, TINE_ERROR_INVALID,
                 "'%s' names both a VM and a snapshot; put vm/ or snapshot/ before it", reference);
            return NULL;
        }
        found = each;
    }
    if (!found)
        fail(error, TINE_ERROR_NOT_FOUND, "you have no %s named '%s'; `list` shows what you have",
             nouns[kinds], reference);
    return found;
}

/* A rule and a secret's binding never have the same text, so one set holds both. */
static void rules_gather(GHashTable *rules, const Tine__V1__Policy *policy)
{
    for (size_t i = 0; i < policy->n_allow; i++)
        g_hash_table_add(rules, policy->allow[i]);
    for (size_t i = 0; i < policy->n_secrets; i++)
        g_hash_table_add(rules, policy->secrets[i]);
}

/* Returns how many it dropped. */
static size_t rules_filter(char **rules, size_t *count, GHashTable *permitted)
{
    size_t total = *count;
    *count = 0;
    for (size_t i = 0; i < total; i++) {
        if (g_hash_table_contains(permitted, rules[i]))
            rules[(*count)++] = rules[i];
        else
            g_free(rules[i]);
    }
    return total - *count;
}

Tine__V1__Policy *permissions_limit_policy(const Permissions *permissions,
                                           const ResourceList *resources, const Resource *source)
{
    g_autoptr(GHashTable) permitted = g_hash_table_new(g_str_hash, g_str_equal);
    rules_gather(permitted, &permissions->policy);
    for (size_t i = 0; i < resources->count; i++)
        if (resources->items[i].vm || resources->items[i].is_given)
            rules_gather(permitted, resources->items[i].policy);

    auto_message Tine__V1__Policy *policy = message_copy(&source->policy->base);
    size_t dropped = rules_filter(policy->allow, &policy->n_allow, permitted) +
                     rules_filter(policy->secrets, &policy->n_secrets, permitted);
    return dropped ? g_steal_pointer(&policy) : NULL;
}

/* What the agent made is known by its id, and not by a mark, since the user's own forks would
 * inherit a mark. That lasts as long as the process. --label is for those who prefer a mark. */
#include "grpc-api/clients/cli/mcp/guard.h"

#include <string.h>

#include "cow-store/base/scope.h"
#include "grpc-api/clients/cli/verbs/policy.h"
#include "grpc-api/clients/cli/verbs/schedule.h"

struct Guard {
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

static void guard_read_options(Guard *guard, Invocation *invocation)
{
    Templates *templates = &guard->templates;
    *templates = (Templates){
        TINE__V1__CREATE_REQUEST__INIT,
        TINE__V1__FORK_REQUEST__INIT,
        TINE__V1__TAKE_SNAPSHOT_REQUEST__INIT,
    };
    guard->policy = policy_from_options(invocation);
    templates->create.policy = &guard->policy;
    templates->create.schedule = schedule_from_options(invocation, &guard->schedule);
    templates->fork.schedule = templates->create.schedule;
    templates->fork.no_idle_suspend = schedule_option_is_off(invocation, &option_idle_suspend);
    put_labels(invocation, &templates->create.base);
    put_labels(invocation, &templates->fork.base);
    put_labels(invocation, &templates->snapshot.base);

    tine__v1__list_request__init(&guard->labelled);
    invocation_put_pairs(invocation, &guard->labelled.base, "labels", "label");
}

static void guard_give_image(Guard *guard, const char *name)
{
    if (!g_ptr_array_find_with_equal_func(guard->images, name, g_str_equal, NULL))
        g_ptr_array_add(guard->images, g_strdup(name));
}

static bool guard_give(Guard *guard, char *reference, GError **error)
{
    Tine__V1__InspectRequest request = TINE__V1__INSPECT_REQUEST__INIT;
    request.reference = reference;
    auto_message Tine__V1__Resource *found = rpc_call(VMS, "Inspect", &request.base, error);
    if (!found)
        return false;
    if (found->kind_case == TINE__V1__RESOURCE__KIND_VM)
        g_hash_table_add(guard->given, g_strdup(found->vm->id));
    else if (found->kind_case == TINE__V1__RESOURCE__KIND_SNAPSHOT)
        g_hash_table_add(guard->given, g_strdup(found->snapshot->id));
    else if (found->kind_case == TINE__V1__RESOURCE__KIND_IMAGE)
        guard_give_image(guard, found->image->name);
    else
        return fail(error, TINE_ERROR_INVALID, "'%s' is not a VM, snapshot or image", reference);
    return true;
}

Guard *guard_new(Invocation *invocation, GError **error)
{
    g_autoptr(Guard) guard = g_new0(Guard, 1);
    pthread_mutex_init(&guard->lock, NULL);
    guard->given = id_set_new();
    guard->made = id_set_new();
    guard->images = g_ptr_array_new_null_terminated(0, g_free, true);
    guard_give_image(guard, "base");
    guard_give_image(guard, "build");
    guard_give_image(guard, "browser");
    guard_read_options(guard, invocation);
    for (size_t i = 0; i < invocation->count; i++)
        if (!guard_give(guard, invocation->arguments[i], error))
            return NULL;
    return g_steal_pointer(&guard);
}

void guard_free(Guard *guard)
{
    g_ptr_array_unref(guard->images);
    g_hash_table_unref(guard->given);
    g_hash_table_unref(guard->made);
    g_free(guard);
}

const Templates *guard_templates(const Guard *guard)
{
    return &guard->templates;
}

const char *const *guard_images(const Guard *guard)
{
    return (const char *const *)guard->images->pdata;
}

void guard_adopt(Guard *guard, const char *id)
{
    LOCK_SCOPE(&guard->lock);
    g_hash_table_add(guard->made, g_strdup(id));
}

static Tine__V1__ListResponse *list(Tine__V1__ListRequest request, HoldingKind kinds,
                                    GError **error)
{
    Tine__V1__Kind wanted[2];
    request.kinds = wanted;
    if (kinds & HOLDING_VM)
        wanted[request.n_kinds++] = TINE__V1__KIND__KIND_VM;
    if (kinds & HOLDING_SNAPSHOT)
        wanted[request.n_kinds++] = TINE__V1__KIND__KIND_SNAPSHOT;
    return rpc_call(VMS, "List", &request.base, error);
}

/* Labels never change, so what has them once can be adopted for good. */
static bool guard_adopt_labelled(Guard *guard, HoldingKind kinds, GError **error)
{
    if (guard->labelled.n_labels == 0)
        return true;
    auto_message Tine__V1__ListResponse *listed = list(guard->labelled, kinds, error);
    if (!listed)
        return false;
    for (size_t i = 0; i < listed->n_vms; i++)
        guard_adopt(guard, listed->vms[i]->id);
    for (size_t i = 0; i < listed->n_snapshots; i++)
        if (!listed->snapshots[i]->automatic)
            guard_adopt(guard, listed->snapshots[i]->id);
    return true;
}

static void reach_consider(Reach *reach, Guard *guard, Holding holding)
{
    static const Tine__V1__Policy no_policy = TINE__V1__POLICY__INIT;
    holding.policy = holding.policy ?: &no_policy;
    holding.is_given = g_hash_table_contains(guard->given, holding.id);
    LOCK_SCOPE(&guard->lock);
    if (holding.is_given || g_hash_table_contains(guard->made, holding.id))
        reach->holdings[reach->count++] = holding;
}

bool guard_survey(Guard *guard, HoldingKind kinds, Reach *reach, GError **error)
{
    *reach = (Reach){0};
    if (guard_adopt_labelled(guard, kinds, error))
        reach->listed = list((Tine__V1__ListRequest)TINE__V1__LIST_REQUEST__INIT, kinds, error);
    const Tine__V1__ListResponse *listed = reach->listed;
    if (!listed)
        return false;
    reach->holdings = g_new(Holding, listed->n_vms + listed->n_snapshots);
    for (size_t i = 0; i < listed->n_vms; i++) {
        const Tine__V1__Vm *vm = listed->vms[i];
        reach_consider(reach, guard, (Holding){vm->id, vm->name, vm->policy, .vm = vm});
    }
    for (size_t i = 0; i < listed->n_snapshots; i++) {
        const Tine__V1__Snapshot *shot = listed->snapshots[i];
        reach_consider(reach, guard,
                       (Holding){shot->id, shot->name, shot->policy, .snapshot = shot});
    }
    return true;
}

void reach_clear(Reach *reach)
{
    g_clear_pointer(&reach->holdings, g_free);
    message_free((void *)g_steal_pointer(&reach->listed));
}

static bool holding_is_named(const Holding *holding, const char *reference)
{
    const char *prefix = holding->vm ? "vm/" : "snapshot/";
    if (g_str_has_prefix(reference, prefix))
        reference += strlen(prefix);
    return g_str_equal(reference, holding->name);
}

const Holding *reach_find(const Reach *reach, const char *reference, HoldingKind kinds,
                          GError **error)
{
    static const char *const nouns[] = {
        [HOLDING_VM] = "VM", [HOLDING_SNAPSHOT] = "snapshot", [HOLDING_ANY] = "VM or snapshot"};
    const Holding *found = NULL;
    for (size_t i = 0; i < reach->count; i++) {
        const Holding *each = &reach->holdings[i];
        if (!(kinds & (each->vm ? HOLDING_VM : HOLDING_SNAPSHOT)) ||
            !holding_is_named(each, reference))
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

/* A rule and a secret's binding never read alike, so one set holds both. */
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

Tine__V1__Policy *guard_narrow(const Guard *guard, const Reach *reach, const Holding *source)
{
    g_autoptr(GHashTable) permitted = g_hash_table_new(g_str_hash, g_str_equal);
    rules_gather(permitted, &guard->policy);
    for (size_t i = 0; i < reach->count; i++)
        if (reach->holdings[i].vm || reach->holdings[i].is_given)
            rules_gather(permitted, reach->holdings[i].policy);

    auto_message Tine__V1__Policy *policy = message_copy(&source->policy->base);
    size_t dropped = rules_filter(policy->allow, &policy->n_allow, permitted) +
                     rules_filter(policy->secrets, &policy->n_secrets, permitted);
    return dropped ? g_steal_pointer(&policy) : NULL;
}

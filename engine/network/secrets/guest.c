/* What a guest is told of its secrets: their placeholders, and the authority's certificate. */
#include "engine/network/secrets/vault-private.h"

static bool configure_send(Link *link, Agent__Configure *configure, unsigned timeout_ms, Task *task,
                           GError **error)
{
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_CONFIGURE;
    request.configure = configure;
    void *reply = link_call(link, &request, &agent__empty__descriptor, timeout_ms, task, error);
    if (reply)
        protobuf_c_message_free_unpacked(reply, NULL);
    return reply != NULL;
}

static void variable_free(void *data)
{
    Agent__Variable *variable = data;
    g_free(variable->key);
    g_free(variable->value);
    g_free(variable);
}

bool vault_configure_guest(Vault *vault, Link *link, const char *const *names, unsigned timeout_ms,
                           Task *task, GError **error)
{
    Agent__Configure configure = AGENT__CONFIGURE__INIT;
    if (*names) {
        Authority *authority = vault_authority(vault, error);
        if (!authority)
            return false;
        configure.authority = (char *)authority_certificate(authority);
        configure.authority_hash = authority_subject_hash(authority);
    }

    g_autoptr(GPtrArray) variables = g_ptr_array_new_with_free_func(variable_free);
    for (const char *const *name = names; *name; name++) {
        Agent__Variable *variable = g_new(Agent__Variable, 1);
        agent__variable__init(variable);
        variable->key = g_strdup(*name);
        variable->value = vault_placeholder(vault, *name);
        g_ptr_array_add(variables, variable);
    }
    configure.n_environment = variables->len;
    configure.environment = (Agent__Variable **)variables->pdata;
    return configure_send(link, &configure, timeout_ms, task, error) ||
           fail_context(error, "cannot give the guest the placeholders of its secrets");
}

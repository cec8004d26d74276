/* tine.v1.Secrets */
#include "engine/network/secrets/vault.h"
#include "grpc-api/proto/tine/v1/secrets.pb-c.h"
#include "grpc-api/server/services/services.h"

static Tine__V1__Secret *secret_to_api(const char *name)
{
    Tine__V1__Secret *secret = message_new(&tine__v1__secret__descriptor);
    secret->name = g_strdup(name);
    return secret;
}

static void *set_secret(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__SetSecretRequest *request = message;
    if (!vault_set(engine_vault(engine), request->name, request->value.data, request->value.len,
                   error))
        return NULL;
    return secret_to_api(request->name);
}

static void *list_secrets(Engine *engine, const void *message, Task *task, GError **error)
{
    g_auto(GStrv) names = vault_list(engine_vault(engine));
    Tine__V1__ListSecretsResponse *response =
        message_new(&tine__v1__list_secrets_response__descriptor);
    response->n_secrets = g_strv_length(names);
    response->secrets = g_new(Tine__V1__Secret *, response->n_secrets);
    for (size_t i = 0; i < response->n_secrets; i++)
        response->secrets[i] = secret_to_api(names[i]);
    return response;
}

static void *remove_secret(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__RemoveSecretRequest *request = message;
    if (!vault_remove(engine_vault(engine), request->name, error))
        return NULL;
    return message_new(&tine__v1__remove_secret_response__descriptor);
}

static const Method methods[] = {
    {"Set", serve_on_worker, .answer = set_secret},
    {"List", serve_on_loop, .answer = list_secrets},
    {"Remove", serve_on_worker, .answer = remove_secret},
    {0},
};

const Service secrets_service = {&tine__v1__secrets__descriptor, methods};

/* tine.v1.Tokens */
#include "grpc-api/proto/tine/v1/tokens.pb-c.h"
#include "grpc-api/server/remote/remote.h"
#include "grpc-api/server/resource.h"
#include "grpc-api/server/service.h"

static Tine__V1__Token *token_to_api(const Token *token)
{
    Tine__V1__Token *message = message_new(&tine__v1__token__descriptor);
    message->name = text_to_api(token->name);
    message->read_only = token->read_only;
    message->created_unix_ms = token->created_unix_ms;
    return message;
}

static void list_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    g_autoptr(GArray) tokens = tokens_list(daemon->remote->tokens);
    Tine__V1__ListTokensResponse *list = message_new(&tine__v1__list_tokens_response__descriptor);
    list->n_tokens = tokens->len;
    list->tokens = g_new(Tine__V1__Token *, tokens->len);
    for (size_t i = 0; i < tokens->len; i++)
        list->tokens[i] = token_to_api(&g_array_index(tokens, Token, i));
    answer_send(call, list, NULL);
}

typedef struct {
    Daemon *daemon;
    char *name;
    bool read_only;
    bool removed;
    void *response;
} Change;

/* It runs whether or not the client has waited for its answer. */
static void change_conclude(void *data)
{
    Change *change = data;
    if (change->removed)
        server_dismiss(change->daemon->server, change->name);
    message_free(change->response);
    g_free(change->name);
    g_free(change);
}

static void change_succeeded(void *data, Call *call)
{
    answer_send(call, g_steal_pointer(&((Change *)data)->response), NULL);
    change_conclude(data);
}

static bool create_work(void *data, Engine *engine, Task *task, GError **error)
{
    Change *change = data;
    Token token;
    char *text = tokens_create(change->daemon->remote->tokens, change->name, change->read_only,
                               &token, error);
    if (!text)
        return false;
    Tine__V1__Token *response = change->response = token_to_api(&token);
    response->token = text;
    return true;
}

static bool remove_work(void *data, Engine *engine, Task *task, GError **error)
{
    Change *change = data;
    change->removed = tokens_remove(change->daemon->remote->tokens, change->name, error);
    change->response = message_new(&tine__v1__remove_token_response__descriptor);
    return change->removed;
}

static void create_begin(Daemon *daemon, Call *call, const Method *method, const void *message)
{
    static const ErrandType type = {create_work, change_succeeded, change_conclude};
    const Tine__V1__CreateTokenRequest *request = message;
    Change change = {
        .daemon = daemon, .name = g_strdup(request->name), .read_only = request->read_only};
    errand_start(daemon, call, &type, NULL, g_memdup2(&change, sizeof change));
}

static void remove_begin(Daemon *daemon, Call *call, const Method *method, const void *message)
{
    static const ErrandType type = {remove_work, change_succeeded, change_conclude};
    const Tine__V1__RemoveTokenRequest *request = message;
    Change change = {.daemon = daemon, .name = g_strdup(request->name)};
    errand_start(daemon, call, &type, NULL, g_memdup2(&change, sizeof change));
}

const Method tokens_methods[] = {
    {"Create", .begin = create_begin},
    {"List", .begin = list_begin},
    {"Remove", .begin = remove_begin},
    {0},
};

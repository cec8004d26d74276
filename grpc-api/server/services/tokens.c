/* tine.v1.Tokens */
#include "grpc-api/proto/tine/v1/tokens.pb-c.h"
#include "grpc-api/server/calls/convert.h"
#include "grpc-api/server/services/services.h"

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
    g_autoptr(GArray) tokens = tokens_list(daemon->tokens);
    Tine__V1__ListTokensResponse *list = message_new(&tine__v1__list_tokens_response__descriptor);
    list->n_tokens = tokens->len;
    list->tokens = g_new(Tine__V1__Token *, tokens->len);
    for (size_t i = 0; i < tokens->len; i++)
        list->tokens[i] = token_to_api(&g_array_index(tokens, Token, i));
    finish_with_response(call, list, NULL);
}

typedef struct {
    Daemon *daemon;
    char *name;
    bool read_only;
    bool removed;
} TokenChange;

/* A removed token's calls end here, so that they do even if the client did not wait for its answer.
 */
static void change_end(void *data)
{
    TokenChange *change = data;
    if (change->removed)
        server_revoke_token(change->daemon->server, change->name);
    g_free(change->name);
    g_free(change);
}

static bool create_work(BlockingCall *blocking, void *data, Task *task, GError **error)
{
    TokenChange *change = data;
    Token token;
    char *text =
        tokens_create(change->daemon->tokens, change->name, change->read_only, &token, error);
    if (!text)
        return false;
    Tine__V1__Token *response = token_to_api(&token);
    response->token = text;
    return blocking_call_respond(blocking, response);
}

static bool remove_work(BlockingCall *blocking, void *data, Task *task, GError **error)
{
    TokenChange *change = data;
    change->removed = tokens_remove(change->daemon->tokens, change->name, error);
    return change->removed &&
           blocking_call_respond(blocking,
                                 message_new(&tine__v1__remove_token_response__descriptor));
}

static void create_begin(Daemon *daemon, Call *call, const Method *method, const void *message)
{
    static const BlockingCallType type = {.work = create_work, .free = change_end};
    const Tine__V1__CreateTokenRequest *request = message;
    TokenChange change = {
        .daemon = daemon, .name = g_strdup(request->name), .read_only = request->read_only};
    blocking_call_start(daemon, call, &type, NULL, g_memdup2(&change, sizeof change));
}

static void remove_begin(Daemon *daemon, Call *call, const Method *method, const void *message)
{
    static const BlockingCallType type = {.work = remove_work, .free = change_end};
    const Tine__V1__RemoveTokenRequest *request = message;
    TokenChange change = {.daemon = daemon, .name = g_strdup(request->name)};
    blocking_call_start(daemon, call, &type, NULL, g_memdup2(&change, sizeof change));
}

static const Method methods[] = {
    {"Create", .begin = create_begin},
    {"List", .begin = list_begin},
    {"Remove", .begin = remove_begin},
    {0},
};

const Service tokens_service = {&tine__v1__tokens__descriptor, methods};

/* token: who may use the engine over TCP. */
#include "grpc-api/clients/cli/output/result.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/proto/tine/v1/tokens.pb-c.h"

#define TOKENS (&tine__v1__tokens__descriptor)

static bool create_run(Invocation *invocation, GError **error)
{
    Tine__V1__CreateTokenRequest request = TINE__V1__CREATE_TOKEN_REQUEST__INIT;
    if (invocation->count > 0)
        request.name = invocation->arguments[0];
    request.read_only = invocation_has(invocation, "read-only");
    auto_message Tine__V1__Token *token = rpc_call(TOKENS, "Create", &request.base, error);
    if (!token)
        return false;
    if (invocation_has(invocation, "json")) {
        json_print(&token->base);
    } else {
        text_print(token->token);
        text_report("this is the token '%s', and it will not be shown again", token->name);
    }
    return true;
}

const Command command_token_create = {
    .name = "token create",
    .arguments = "[NAME]",
    .summary = "Print a new token, for TINE_TOKEN on another host",
    .example = "tine token create dashboard --read-only",
    .options = OPTIONS(OPTION("read-only", 0, NULL, "It may look, but reaches into no guest"),
                       &option_json),
    .most_arguments = 1,
    .run = create_run,
};

static bool ls_run(Invocation *invocation, GError **error)
{
    Tine__V1__ListTokensRequest request = TINE__V1__LIST_TOKENS_REQUEST__INIT;
    auto_message Tine__V1__ListTokensResponse *list =
        rpc_call(TOKENS, "List", &request.base, error);
    if (!list)
        return false;
    if (invocation_has(invocation, "json")) {
        json_print_array(list->tokens, list->n_tokens);
        return true;
    }
    g_autoptr(Table) table = table_new();
    table_add(table, "NAME", "ACCESS", "AGE", NULL);
    table_mark_headings(table);
    for (size_t i = 0; i < list->n_tokens; i++) {
        const Tine__V1__Token *token = list->tokens[i];
        g_autofree char *age = age_format(token->created_unix_ms);
        table_add(table, token->name, token->read_only ? "read-only" : "full", age, NULL);
    }
    table_print(table);
    return true;
}

const Command command_token_ls = {
    .name = "token ls",
    .arguments = "",
    .summary = "List the names of the tokens",
    .example = "tine token ls",
    .options = OPTIONS(&option_json),
    .run = ls_run,
};

static bool rm_run(Invocation *invocation, GError **error)
{
    Tine__V1__RemoveTokenRequest request = TINE__V1__REMOVE_TOKEN_REQUEST__INIT;
    return rpc_call_for_each(TOKENS, "Remove", &request.base, &request.name, invocation->arguments,
                             error);
}

const Command command_token_rm = {
    .name = "token rm",
    .arguments = "NAME...",
    .summary = "Revoke tokens, and end their calls",
    .example = "tine token rm dashboard",
    .options = OPTIONS(NULL),
    .least_arguments = 1,
    .most_arguments = SIZE_MAX,
    .run = rm_run,
};

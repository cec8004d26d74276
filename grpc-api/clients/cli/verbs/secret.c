/* secret: values that guests use and never see. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "grpc-api/clients/cli/streams/terminal.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/proto/tine/v1/secrets.pb-c.h"

#define SECRETS (&tine__v1__secrets__descriptor)

enum {
    /* More than the engine takes, so that what is cut off here is refused there. */
    INPUT_BYTES_MAX = 64 * 1024,
    /* A terminal silently drops the rest of a longer line. */
    TERMINAL_LINE_BYTES = 4095,
};

/* One line from a terminal, or else all of stdin. */
static bool value_read(GString *value, GError **error)
{
    bool is_typed = isatty(STDIN_FILENO);
    if (is_typed) {
        terminal_hide_input();
        fputs("Value: ", stderr);
    }
    for (int byte; value->len < INPUT_BYTES_MAX && (byte = getchar()) != EOF;) {
        g_string_append_c(value, (char)byte);
        if (is_typed && byte == '\n')
            break;
    }
    bool is_read = !ferror(stdin) || fail_errno(error, "cannot read the value from stdin");
    if (is_typed) {
        terminal_restore();
        fputc('\n', stderr);
    }
    if (value->len > 0 && value->str[value->len - 1] == '\n')
        g_string_truncate(value, value->len - (g_str_has_suffix(value->str, "\r\n") ? 2 : 1));
    if (is_read && is_typed && value->len >= TERMINAL_LINE_BYTES)
        return fail(error, TINE_ERROR_INVALID, "the value is too long for a terminal; pipe it in");
    return is_read;
}

static bool set_run(Invocation *invocation, GError **error)
{
    /* The usual error for an extra argument would print the secret. */
    if (invocation->count > 1 || strchr(invocation->arguments[0], '='))
        return invocation_misuse(invocation, error,
                                 "give the value on stdin: any user can read a command line");
    g_autoptr(GString) value = g_string_new(NULL);
    if (!value_read(value, error))
        return false;
    Tine__V1__SetSecretRequest request = TINE__V1__SET_SECRET_REQUEST__INIT;
    request.name = invocation->arguments[0];
    request.value = (ProtobufCBinaryData){value->len, (uint8_t *)value->str};
    auto_message Tine__V1__Secret *secret = rpc_call(SECRETS, "Set", &request.base, error);
    if (secret && invocation_has(invocation, "json"))
        json_print(&secret->base);
    else if (secret)
        puts(request.name);
    return secret != NULL;
}

const Command command_secret_set = {
    .name = "secret set",
    .arguments = "NAME",
    .summary = "Set a secret to the value on stdin",
    .example = "gh auth token | tine secret set GITHUB_TOKEN",
    .options = OPTIONS(&option_json),
    .least_arguments = 1,
    .most_arguments = SIZE_MAX,
    .run = set_run,
};

static bool ls_run(Invocation *invocation, GError **error)
{
    Tine__V1__ListSecretsRequest request = TINE__V1__LIST_SECRETS_REQUEST__INIT;
    auto_message Tine__V1__ListSecretsResponse *listing =
        rpc_call(SECRETS, "List", &request.base, error);
    if (!listing)
        return false;
    if (invocation_has(invocation, "json")) {
        json_print_array(listing->secrets, listing->n_secrets);
        return true;
    }
    g_autoptr(Table) table = table_new();
    for (size_t i = 0; i < listing->n_secrets; i++)
        table_add(table, listing->secrets[i]->name, NULL);
    table_print(table);
    return true;
}

const Command command_secret_ls = {
    .name = "secret ls",
    .arguments = "",
    .summary = "List the names of the secrets",
    .example = "tine secret ls",
    .options = OPTIONS(&option_json),
    .run = ls_run,
};

/* A name that does not exist does not stop the others from being removed. */
static bool rm_run(Invocation *invocation, GError **error)
{
    Tine__V1__RemoveSecretRequest request = TINE__V1__REMOVE_SECRET_REQUEST__INIT;
    return rpc_call_for_each(SECRETS, "Remove", &request.base, &request.name, invocation->arguments,
                             error);
}

const Command command_secret_rm = {
    .name = "secret rm",
    .arguments = "NAME...",
    .summary = "Remove secrets, which VMs then stop sending",
    .example = "tine secret rm GITHUB_TOKEN",
    .options = OPTIONS(NULL),
    .least_arguments = 1,
    .most_arguments = SIZE_MAX,
    .run = rm_run,
};

/* What an MCP client sends. */
#include "grpc-api/clients/mcp/protocol/parameter.h"
#include "tests/fuzz/fuzz.h"

static void read_arguments(json_t *arguments)
{
    static const Parameter parameters[] = {
        REQUIRED("source", VM_OR_SNAPSHOT, ""),
        OPTIONAL("tries", TEXTS, "", .most = 4),
        OPTIONAL("keep", NUMBER, "", .most = 4),
        OPTIONAL("first", FLAG, ""),
        {0},
    };
    g_autoptr(GError) error = NULL;
    bool accepted = parameters_check(parameters, arguments, &error);
    assert_outcome(accepted, error);
    if (!accepted)
        return;
    g_assert_true(g_utf8_validate(argument_text(arguments, "source"), -1, NULL));
    g_assert_cmpuint(argument_number(arguments, "keep"), <=, 4);
    argument_flag(arguments, "first");
    size_t count;
    g_autofree char **tries = argument_texts(arguments, "tries", &count);
    for (size_t i = 0; i < count; i++)
        g_assert_true(*tries[i] && g_utf8_validate(tries[i], -1, NULL));
}

void fuzz_mcp_request(Input input)
{
    g_autoptr(GString) line = g_string_new_len((const char *)input.bytes, (gssize)input.size);
    g_autoptr(GError) error = NULL;
    g_auto(Request) request = {0};
    bool parsed = request_parse(&request, line->str, line->len, &error);
    assert_outcome(parsed, error);
    g_assert_true(!request.id || json_is_integer(request.id) || json_is_string(request.id));
    if (!parsed)
        return;
    g_assert_true(request.method || !request.id);
    read_arguments(member_object(request.params, "arguments"));
}

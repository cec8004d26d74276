/* console: a VM's serial port. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "grpc-api/clients/cli/streams/relay.h"
#include "grpc-api/clients/cli/streams/terminal.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/text.h"

enum {
    LEAVE_KEY = 0x1d, /* Ctrl-] */
    LEAVE_DELAY_MS = 50,
};

typedef struct {
    Rpc *rpc;
    Relay *relay;
    guint leaving;
    bool left;
} Console;

static bool on_output(const void *response, void *data, GError **error)
{
    const Tine__V1__ConsoleOutput *output = response;
    Console *console = data;
    relay_write(console->relay, STDOUT_FILENO, output->data.data, output->data.len);
    return true;
}

static gboolean on_leave(void *data)
{
    Console *console = data;
    console->leaving = 0;
    console->left = true;
    rpc_abort(console->rpc, g_error_new_literal(TINE_ERROR, TINE_ERROR_CANCELLED, "left"));
    return G_SOURCE_REMOVE;
}

static void on_keys(ProtobufCBinaryData keys, void *data)
{
    Console *console = data;
    const uint8_t *leave = memchr(keys.data, LEAVE_KEY, keys.len);
    Tine__V1__ConsoleRequest request = TINE__V1__CONSOLE_REQUEST__INIT;
    request.input =
        (ProtobufCBinaryData){leave ? (size_t)(leave - keys.data) : keys.len, keys.data};
    if (request.input.len > 0)
        rpc_send(console->rpc, &request.base);
    /* Leave after a delay, since cancelling at once would drop the keys that were just sent. */
    if ((leave || keys.len == 0) && !console->leaving)
        console->leaving = g_timeout_add(LEAVE_DELAY_MS, on_leave, console);
}

static void on_drained(void *data)
{
    Console *console = data;
    relay_resume_reading(console->relay);
}

static bool console_run(Invocation *invocation, GError **error)
{
    bool interactive = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    Tine__V1__ConsoleRequest request = TINE__V1__CONSOLE_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.follow = interactive || invocation_has(invocation, "follow");

    Console console = {0};
    g_auto(Rpc) rpc = {.receive = on_output, .drained = on_drained, .data = &console};
    if (!rpc_open(&rpc, VMS, "Console", &request.base, error))
        return false;
    g_autoptr(Relay) relay = relay_new(&rpc);
    console = (Console){.rpc = &rpc, .relay = relay};
    if (interactive) {
        text_report("Ctrl-] leaves the console");
        terminal_make_raw();
        relay_read(relay, on_keys);
    }
    bool finished = relay_finish(relay, error);
    g_clear_handle_id(&console.leaving, g_source_remove);
    terminal_restore();
    if (console.left) {
        g_clear_error(error);
        putchar('\n');
    }
    return finished || console.left;
}

const Command command_console = {
    .name = "console",
    .arguments = "VM",
    .summary = "Use a VM's serial console, or print its recent output",
    .example = "tine console dev | tail",
    .options = OPTIONS(OPTION("follow", 'f', NULL, "Without a terminal: go on while the VM runs")),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = console_run,
};

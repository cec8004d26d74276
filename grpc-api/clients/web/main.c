/* tine-view VM PAGE PORT text|json: the web server that `tine view` executes. It serves the page's
 * files and its WebSocket, all under a secret path, until a signal ends it. It has one thread. */
#include <stdio.h>
#include <unistd.h>

#include "cow-store/base/id.h"
#include "cow-store/base/quantity.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/web/access.h"
#include "grpc-api/clients/web/session.h"

/* The page shows a guest's text and pictures, and its address holds the token. */
static const char *const security_headers[][2] = {
    {"Cache-Control", "no-store"},
    {"Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; "
                                "connect-src 'self'; img-src data:; base-uri 'none'; "
                                "form-action 'none'; frame-ancestors 'none'"},
    {"Cross-Origin-Opener-Policy", "same-origin"},
    {"Referrer-Policy", "no-referrer"},
    {"X-Content-Type-Options", "nosniff"},
};

static const struct {
    const char *path;
    const char *resource;
    const char *type;
} files[] = {
    {"/", "/viewer/index.html", "text/html; charset=utf-8"},
    {"/input.js", "/viewer/input.js", "text/javascript"},
    {"/view.css", "/viewer/view.css", "text/css"},
    {"/view.js", "/viewer/view.js", "text/javascript"},
};

static struct {
    SoupServer *server;
    char *token;
    char *vm;
    char *page;
} view;

static void text_answer(SoupServerMessage *message, unsigned status, const char *text)
{
    soup_server_message_set_status(message, status, NULL);
    soup_server_message_set_response(message, "text/plain", SOUP_MEMORY_STATIC, text, strlen(text));
}

static void file_answer(SoupServerMessage *message, const char *path)
{
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        if (!g_str_equal(path, files[i].path))
            continue;
        g_autoptr(GBytes) content = g_resources_lookup_data(files[i].resource, 0, NULL);
        soup_server_message_set_status(message, SOUP_STATUS_OK, NULL);
        soup_server_message_set_response(message, files[i].type, SOUP_MEMORY_COPY,
                                         g_bytes_get_data(content, NULL),
                                         g_bytes_get_size(content));
        return;
    }
    text_answer(message, SOUP_STATUS_NOT_FOUND, "No such file.\n");
}

/* Runs for every request once its headers have arrived. Only a request that this leaves unanswered
 * can go on to become a WebSocket. */
static void on_request(SoupServer *server, SoupServerMessage *message, const char *path,
                       GHashTable *query, void *data)
{
    SoupMessageHeaders *response = soup_server_message_get_response_headers(message);
    for (size_t i = 0; i < G_N_ELEMENTS(security_headers); i++)
        soup_message_headers_replace(response, security_headers[i][0], security_headers[i][1]);

    SoupMessageHeaders *headers = soup_server_message_get_request_headers(message);
    const char *rest = access_check(view.token, path, soup_message_headers_get_one(headers, "Host"),
                                    soup_message_headers_get_one(headers, "Origin"));
    if (!rest) {
        text_answer(message, SOUP_STATUS_FORBIDDEN, "Open the address that `tine view` printed.\n");
    } else if (soup_server_message_get_method(message) != SOUP_METHOD_GET) {
        text_answer(message, SOUP_STATUS_METHOD_NOT_ALLOWED, "Only GET is served.\n");
    } else if (!*rest) {
        g_autofree char *folder = g_strconcat(path, "/", NULL);
        soup_server_message_set_redirect(message, SOUP_STATUS_FOUND, folder);
    } else if (!g_str_equal(rest, "/socket")) {
        file_answer(message, rest);
    }
}

/* No request needs a body, and one from an unauthorised client must take no memory. */
static void on_request_started(SoupServer *server, SoupServerMessage *message, void *data)
{
    soup_message_body_set_accumulate(soup_server_message_get_request_body(message), false);
}

static void on_socket(SoupServer *server, SoupServerMessage *message, const char *path,
                      SoupWebsocketConnection *socket, void *data)
{
    session_start(socket, view.vm, view.page);
}

/* Listens on 127.0.0.1; port 0 is any free one. Returns the address to open. */
static bool server_start(char *vm, char *page, uint16_t port, GError **error)
{
    view.server = soup_server_new(NULL, NULL);
    view.token = id_generate();
    view.vm = vm;
    view.page = page;
    /* Pictures are compressed already. */
    soup_server_remove_websocket_extension(view.server, SOUP_TYPE_WEBSOCKET_EXTENSION_DEFLATE);
    g_signal_connect(view.server, "request-started", G_CALLBACK(on_request_started), NULL);
    soup_server_add_early_handler(view.server, NULL, on_request, NULL, NULL);
    soup_server_add_websocket_handler(view.server, NULL, NULL, NULL, on_socket, NULL, NULL);

    g_autoptr(GError) cause = NULL;
    return soup_server_listen_local(view.server, port, SOUP_SERVER_LISTEN_IPV4_ONLY, &cause) ||
           fail(error, TINE_ERROR_FAILED, "cannot serve the view: %s", cause->message);
}

static bool address_print(bool as_json, GError **error)
{
    g_autoslist(GUri) addresses = soup_server_get_uris(view.server);
    g_autofree char *address =
        g_strdup_printf("http://127.0.0.1:%d/%s/", g_uri_get_port(addresses->data), view.token);
    printf(as_json ? "{\"url\": \"%s\"}\n" : "%s\n", address);
    if (fflush(stdout) != 0)
        return fail_errno(error, "cannot write the output");
    if (isatty(STDERR_FILENO))
        text_report("open this address in your browser; Ctrl-C ends the view");
    return true;
}

int main(int argc, char **argv)
{
    uint64_t port;
    if (argc != 5 || !number_parse(argv[3], 0, UINT16_MAX, &port, NULL)) {
        text_report("this program is for 'tine view' to start");
        return EXIT_FAILURE;
    }
    g_autoptr(GError) error = NULL;
    if (!server_start(argv[1], argv[2], (uint16_t)port, &error) ||
        !address_print(g_str_equal(argv[4], "json"), &error)) {
        text_report("%s", error->message);
        return EXIT_FAILURE;
    }
    while (true) {
        g_main_context_iteration(NULL, true);
        sessions_free_ended();
    }
}

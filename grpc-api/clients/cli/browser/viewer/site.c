#include "grpc-api/clients/cli/browser/viewer/site.h"

#include "cow-store/base/id.h"
#include "grpc-api/clients/cli/browser/viewer/admission.h"
#include "grpc-api/clients/cli/browser/viewer/spectator.h"

/* The page shows a guest's text and pictures, and its address holds the token. */
static const char *const guard_headers[][2] = {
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
} site;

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

/* Sees every request as soon as its head is in. Only one that this leaves unanswered goes further,
 * and so can become a WebSocket. */
static void on_request(SoupServer *server, SoupServerMessage *message, const char *path,
                       GHashTable *query, void *data)
{
    SoupMessageHeaders *response = soup_server_message_get_response_headers(message);
    for (size_t i = 0; i < G_N_ELEMENTS(guard_headers); i++)
        soup_message_headers_replace(response, guard_headers[i][0], guard_headers[i][1]);

    SoupMessageHeaders *headers = soup_server_message_get_request_headers(message);
    const char *rest =
        admission_check(site.token, path, soup_message_headers_get_one(headers, "Host"),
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

/* No request needs a body, and a stranger's must take no memory. */
static void on_request_started(SoupServer *server, SoupServerMessage *message, void *data)
{
    soup_message_body_set_accumulate(soup_server_message_get_request_body(message), false);
}

static void on_socket(SoupServer *server, SoupServerMessage *message, const char *path,
                      SoupWebsocketConnection *socket, void *data)
{
    spectator_admit(socket, site.vm, site.page);
}

char *site_open(char *vm, char *page, uint16_t port, GError **error)
{
    site.server = soup_server_new(NULL, NULL);
    site.token = id_generate();
    site.vm = vm;
    site.page = page;
    /* Pictures are compressed already. */
    soup_server_remove_websocket_extension(site.server, SOUP_TYPE_WEBSOCKET_EXTENSION_DEFLATE);
    g_signal_connect(site.server, "request-started", G_CALLBACK(on_request_started), NULL);
    soup_server_add_early_handler(site.server, NULL, on_request, NULL, NULL);
    soup_server_add_websocket_handler(site.server, NULL, NULL, NULL, on_socket, NULL, NULL);

    g_autoptr(GError) cause = NULL;
    if (!soup_server_listen_local(site.server, port, SOUP_SERVER_LISTEN_IPV4_ONLY, &cause)) {
        fail(error, TINE_ERROR_FAILED, "cannot serve the view: %s", cause->message);
        return NULL;
    }
    g_autoslist(GUri) addresses = soup_server_get_uris(site.server);
    return g_strdup_printf("http://127.0.0.1:%d/%s/", g_uri_get_port(addresses->data), site.token);
}

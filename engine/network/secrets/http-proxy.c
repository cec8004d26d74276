/* A request's body and its response flow at the same time, as `Expect: 100-continue` and an early
 * refusal need. The next request waits for both, since the response may end the use of HTTP. */
#include "engine/network/secrets/http-proxy.h"

#include <string.h>

#include "engine/host/io/tcp-socket.h"
#include "engine/network/secrets/http/request.h"
#include "engine/network/secrets/http/response.h"
#include "engine/network/secrets/proxy-context.h"

struct HttpProxy {
    Vault *vault;
    const Interception *interception;
    Peer *guest;
    Peer *server;
    bool secured;

    bool is_last_request; /* the server may frame requests differently, so send it no more */
    bool has_sent_request;
    bool uploading;
    Body upload;
    size_t line_end_matched; /* for request_line_find() */
    Response *response;      /* NULL unless one is due */
    bool over;
};

HttpProxy *http_proxy_new(Vault *vault, const Interception *interception, Peer *guest, Peer *server,
                          bool secured)
{
    HttpProxy proxy = {.vault = vault,
                       .interception = interception,
                       .guest = guest,
                       .server = server,
                       .secured = secured};
    return g_memdup2(&proxy, sizeof proxy);
}

void http_proxy_free(HttpProxy *proxy)
{
    g_clear_pointer(&proxy->response, response_free);
    g_free(proxy);
}

static void http_proxy_end(HttpProxy *proxy, CloseKind kind)
{
    proxy->over = true;
    g_clear_pointer(&proxy->response, response_free);
    peer_close(proxy->guest, kind);
    peer_close(proxy->server, kind);
}

static void http_proxy_refuse(HttpProxy *proxy, SoupStatus status, const char *explanation)
{
    g_autofree char *text =
        g_strdup_printf("HTTP/1.1 %u %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                        "Connection: close\r\n\r\n%s",
                        status, soup_status_get_phrase(status), strlen(explanation), explanation);
    byte_queue_append(&proxy->guest->output, text, strlen(text));
    http_proxy_end(proxy, CLOSE_CLEAN);
}

void http_proxy_send_bad_gateway(HttpProxy *proxy, const char *reason)
{
    g_autofree char *explanation =
        g_strdup_printf("tine: cannot relay %s: %s\n", proxy->interception->host, reason);
    http_proxy_refuse(proxy, SOUP_STATUS_BAD_GATEWAY, explanation);
}

static void secret_clear(void *data)
{
    Secret *secret = data;
    g_free(secret->placeholder);
    g_free(secret->value);
}

/* Afresh for each request, so that a change in the vault applies to the next. */
static GArray *secrets_fetch(const HttpProxy *proxy)
{
    GArray *secrets = g_array_new(false, false, sizeof(Secret));
    g_array_set_clear_func(secrets, secret_clear);
    for (const char *const *name = proxy->interception->secret_names; *name; name++) {
        Secret secret = {.name = *name, .value = vault_value(proxy->vault, *name)};
        if (!secret.value)
            continue;
        secret.placeholder = vault_placeholder(proxy->vault, *name);
        g_array_append_val(secrets, secret);
    }
    return secrets;
}

/* A server may still have a value that has been changed or removed. */
static Mask *mask_begin(const HttpProxy *proxy)
{
    Mask *mask = mask_new(proxy_context_cut_values(vault_proxy_context(proxy->vault)));
    for (const char *const *name = proxy->interception->secret_names; *name; name++) {
        g_auto(GStrv) values = vault_former_values(proxy->vault, *name);
        g_autofree char *placeholder = *values ? vault_placeholder(proxy->vault, *name) : NULL;
        for (char **value = values; *value; value++)
            mask_add_encodings(mask, *value, placeholder);
    }
    return mask;
}

/* The name of a secret in the request that must not go out as the connection is, or NULL. */
static const char *secrets_find_exposed(const HttpProxy *proxy, GArray *secrets)
{
    for (unsigned i = 0; i < secrets->len && !proxy->secured; i++) {
        const Secret *secret = &g_array_index(secrets, Secret, i);
        if (secret->uses > 0 &&
            !g_strv_contains(proxy->interception->names_without_tls, secret->name))
            return secret->name;
    }
    return NULL;
}

static void http_proxy_refuse_exposure(HttpProxy *proxy, const char *name)
{
    const Interception *interception = proxy->interception;
    const char *host = interception->host;
    g_autofree char *binding = NULL;
    g_autofree char *explanation = NULL;
    if (interception->port == HTTPS_PORT) {
        explanation = g_strdup("tine: a secret goes to port 443 only by HTTPS\n");
    } else {
        g_autofree char *endpoint = tcp_endpoint_format(host, interception->port);
        binding = g_strconcat(name, "@", endpoint, NULL);
        explanation = g_strdup_printf(
            "tine: %s goes to %s only by HTTPS; to send it without TLS, bind it with --secret %s\n",
            name, host, binding);
    }
    trail_note_secret_refusal(interception->trail, name, host, interception->port, binding);
    http_proxy_refuse(proxy, SOUP_STATUS_BAD_REQUEST, explanation);
}

static void secrets_note(const Interception *interception, GArray *secrets)
{
    for (unsigned i = 0; i < secrets->len; i++) {
        const Secret *secret = &g_array_index(secrets, Secret, i);
        if (secret->uses > 0)
            trail_note_secret(interception->trail, secret->name, interception->host,
                              interception->port);
    }
}

/* A server that ignores a body reads it as the next request, whose own body could then be the head
 * that follows, with a value in it. Any server may ignore the body of a POST too, but clients need
 * keep-alive there, so upload_relay() gives it up only for a body that has a request line. */
static bool body_may_be_ignored(const Head *request, const Body *body)
{
    const char *const expecting[] = {"POST", "PUT", "PATCH", NULL};
    bool has_body = body->encoding == SOUP_ENCODING_CHUNKED || body->left > 0;
    return has_body && !g_strv_contains(expecting, request->method);
}

/* Returns why it must not be sent, or NULL. */
static const char *request_address(HttpProxy *proxy, Head *request, Mask *mask)
{
    const Interception *interception = proxy->interception;
    g_autofree char *authority = tcp_endpoint_format(interception->host, interception->port);
    if (interception->port == HTTP_PORT)
        *strrchr(authority, ':') = '\0';
    return request_address_to_proxy(request, &proxy->upload, authority,
                                    interception->proxy_credentials, mask);
}

static void request_send(HttpProxy *proxy, Head *request)
{
    g_autoptr(GArray) secrets = secrets_fetch(proxy);
    g_autoptr(Mask) mask = mask_begin(proxy);
    Rewriting outcome = proxy->interception->secret_names[0]
                            ? request_rewrite(request, proxy->interception->host, secrets, mask)
                            : REWRITING_WITHOUT_SECRET;
    if (outcome == REWRITING_EXCESSIVE) {
        http_proxy_refuse(proxy, SOUP_STATUS_BAD_REQUEST,
                          "tine: the request has too many placeholders\n");
        return;
    }
    const char *exposed = secrets_find_exposed(proxy, secrets);
    if (exposed) {
        http_proxy_refuse_exposure(proxy, exposed);
        return;
    }
    const char *reason =
        proxy->interception->uses_plain_proxy ? request_address(proxy, request, mask) : NULL;
    if (reason) {
        http_proxy_refuse(proxy, SOUP_STATUS_BAD_REQUEST, reason);
        return;
    }
    /* Some proxies read only a connection's first request, and pass the rest on to the server. */
    proxy->is_last_request =
        body_may_be_ignored(request, &proxy->upload) || proxy->interception->proxy_credentials;
    proxy->has_sent_request = true;
    secrets_note(proxy->interception, secrets);
    body_put_framing(&proxy->upload, request->fields);
    head_write(request, &proxy->server->output);
    proxy->response =
        response_new(request, g_steal_pointer(&mask), outcome == REWRITING_WITH_SECRET);
    proxy->uploading = true;
}

void http_proxy_refuse_other_protocol(HttpProxy *proxy)
{
    const Interception *interception = proxy->interception;
    const ConnectionNote note = {
        .protocol = "tcp",
        .name = interception->host,
        .port = interception->port,
        .allowed = true,
        .error = "the host's proxy refuses tunnels there, so only plain HTTP gets through",
    };
    trail_note_connection(interception->trail, &note);
    http_proxy_end(proxy, CLOSE_RESET);
}

static void request_begin(HttpProxy *proxy)
{
    g_auto(Head) request = {0};
    ParseStatus parsed = head_read(&request, SOUP_MESSAGE_HEADERS_REQUEST, &proxy->guest->input);
    if (parsed != PARSE_DONE && proxy->interception->uses_plain_proxy &&
        head_recognise(&proxy->guest->input) == PARSE_MALFORMED)
        http_proxy_refuse_other_protocol(proxy);
    else if (parsed == PARSE_MALFORMED)
        http_proxy_refuse(proxy, SOUP_STATUS_BAD_REQUEST,
                          "tine: the request is not HTTP/1, or has too long a head\n");
    else if (parsed == PARSE_INCOMPLETE)
        return;
    else if (!body_take_framing(&proxy->upload, request.fields, SOUP_ENCODING_NONE))
        http_proxy_refuse(proxy, SOUP_STATUS_BAD_REQUEST,
                          "tine: the length of the request is ambiguous\n");
    else
        request_send(proxy, &request);
}

static void upload_relay(HttpProxy *proxy)
{
    if (!proxy->uploading)
        return;
    ByteQueue content = {0};
    ParseStatus parsed = body_read(&proxy->upload, &proxy->guest->input, &content);
    proxy->is_last_request |= request_line_find(&content, &proxy->line_end_matched);
    body_write(&proxy->upload, &content, &proxy->server->output, parsed == PARSE_DONE);
    byte_queue_clear(&content);
    proxy->uploading = parsed == PARSE_INCOMPLETE;
    if (parsed == PARSE_MALFORMED)
        http_proxy_end(proxy, CLOSE_RESET);
}

static bool http_proxy_has_switched(const HttpProxy *proxy)
{
    return proxy->response && response_has_switched(proxy->response);
}

static void guest_process(HttpProxy *proxy)
{
    Peer *guest = proxy->guest;
    upload_relay(proxy);
    bool is_between = !proxy->over && !proxy->uploading && !proxy->response;
    if (is_between && proxy->is_last_request) {
        http_proxy_end(proxy, CLOSE_CLEAN);
    } else if (is_between) {
        request_begin(proxy);
        upload_relay(proxy);
    }
    if (!proxy->uploading && http_proxy_has_switched(proxy))
        bytes_move(&guest->input, &proxy->server->output, guest->input.size);
    /* Input that the proxy could have used, and has not, is an incomplete message. */
    if (guest->ended && (guest->input.size == 0 || http_proxy_wants_input(proxy)))
        peer_close(proxy->server, guest->ended_by);
}

static void response_process(HttpProxy *proxy, bool server_paused)
{
    Peer *server = proxy->server;
    MoreInput more = server_paused ? MORE_LATE : MORE_SOON;
    if (server->ended)
        more = server->ended_by == CLOSE_RESET ? MORE_LOST : MORE_NONE;
    ParseStatus parsed =
        response_relay(proxy->response, &server->input, &proxy->guest->output, more);
    /* The host's proxy may not have switched with the server, and would take the guest's bytes as
     * requests. */
    bool is_unsafe = proxy->interception->uses_plain_proxy && http_proxy_has_switched(proxy);
    if (parsed == PARSE_DONE)
        g_clear_pointer(&proxy->response, response_free);
    else if (parsed == PARSE_MALFORMED && response_fault(proxy->response))
        http_proxy_send_bad_gateway(proxy, response_fault(proxy->response));
    else if (parsed == PARSE_MALFORMED || is_unsafe)
        http_proxy_end(proxy, CLOSE_RESET);
}

void http_proxy_advance(HttpProxy *proxy, bool server_paused)
{
    Peer *server = proxy->server;
    if (proxy->response)
        response_process(proxy, server_paused);
    /* Another protocol may go on in one direction. In HTTP, with no answer from us, a client knows
     * to try again on a new connection. */
    if (server->ended && http_proxy_has_switched(proxy))
        peer_close(proxy->guest, server->ended_by);
    else if (server->ended || (!proxy->response && server->input.size > 0))
        http_proxy_end(proxy, server->ended_by);
    if (!proxy->over)
        guest_process(proxy);
    if (proxy->over) {
        byte_queue_clear(&proxy->guest->input);
        byte_queue_clear(&server->input);
    }
}

bool http_proxy_may_be_other_protocol(const HttpProxy *proxy)
{
    return proxy->interception->uses_plain_proxy && proxy->interception->port != HTTP_PORT &&
           !proxy->has_sent_request && !proxy->over;
}

bool http_proxy_wants_input(const HttpProxy *proxy)
{
    return proxy->uploading || !proxy->response || http_proxy_has_switched(proxy);
}

int http_proxy_pause_timeout_ms(const HttpProxy *proxy)
{
    return proxy->response ? response_pause_timeout_ms(proxy->response) : -1;
}

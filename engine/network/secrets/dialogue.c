/* A request's body and its response flow at the same time, as `Expect: 100-continue` and an early
 * refusal need. The next request waits for both, since the response may end the use of HTTP. */
#include "engine/network/secrets/dialogue.h"

#include <string.h>

#include "engine/network/secrets/http/request.h"
#include "engine/network/secrets/http/response.h"
#include "engine/network/secrets/vault-private.h"

struct Dialogue {
    Vault *vault;
    const Interception *interception;
    Peer *guest;
    Peer *server;
    bool secured;

    bool is_spent; /* the server may be out of step, so no further request goes out */
    bool uploading;
    Body upload;
    size_t line_end_matched; /* for request_line_find() */
    Response *response;      /* NULL unless one is due */
    bool over;
};

Dialogue *dialogue_new(Vault *vault, const Interception *interception, Peer *guest, Peer *server,
                       bool secured)
{
    Dialogue dialogue = {.vault = vault,
                         .interception = interception,
                         .guest = guest,
                         .server = server,
                         .secured = secured};
    return g_memdup2(&dialogue, sizeof dialogue);
}

void dialogue_free(Dialogue *dialogue)
{
    g_clear_pointer(&dialogue->response, response_free);
    g_free(dialogue);
}

static void dialogue_end(Dialogue *dialogue, CloseKind kind)
{
    dialogue->over = true;
    g_clear_pointer(&dialogue->response, response_free);
    peer_close(dialogue->guest, kind);
    peer_close(dialogue->server, kind);
}

static void dialogue_refuse(Dialogue *dialogue, SoupStatus status, const char *explanation)
{
    g_autofree char *text =
        g_strdup_printf("HTTP/1.1 %u %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                        "Connection: close\r\n\r\n%s",
                        status, soup_status_get_phrase(status), strlen(explanation), explanation);
    byte_queue_append(&dialogue->guest->output, text, strlen(text));
    dialogue_end(dialogue, CLOSE_CLEAN);
}

void dialogue_blame_server(Dialogue *dialogue, const char *reason)
{
    g_autofree char *explanation =
        g_strdup_printf("tine: cannot relay %s: %s\n", dialogue->interception->host, reason);
    dialogue_refuse(dialogue, SOUP_STATUS_BAD_GATEWAY, explanation);
}

static void secret_clear(void *data)
{
    Secret *secret = data;
    g_free(secret->placeholder);
    g_free(secret->value);
}

/* Afresh for each request, so that a change in the vault applies to the next. */
static GArray *secrets_fetch(const Dialogue *dialogue)
{
    GArray *secrets = g_array_new(false, false, sizeof(Secret));
    g_array_set_clear_func(secrets, secret_clear);
    for (const char *const *name = dialogue->interception->secret_names; *name; name++) {
        Secret secret = {.name = *name, .value = vault_value(dialogue->vault, *name)};
        if (!secret.value)
            continue;
        secret.placeholder = vault_placeholder(dialogue->vault, *name);
        g_array_append_val(secrets, secret);
    }
    return secrets;
}

/* A server may still have a value that has been changed or removed. */
static Mask *mask_begin(const Dialogue *dialogue)
{
    Mask *mask = mask_new(switchboard_cut_values(vault_switchboard(dialogue->vault)));
    for (const char *const *name = dialogue->interception->secret_names; *name; name++) {
        g_auto(GStrv) values = vault_former_values(dialogue->vault, *name);
        g_autofree char *placeholder = *values ? vault_placeholder(dialogue->vault, *name) : NULL;
        for (char **value = values; *value; value++)
            mask_add_spellings(mask, *value, placeholder);
    }
    return mask;
}

/* The name of a secret in the request that must not go out as the connection is, or NULL. */
static const char *secrets_find_exposed(const Dialogue *dialogue, GArray *secrets)
{
    for (unsigned i = 0; i < secrets->len && !dialogue->secured; i++) {
        const Secret *secret = &g_array_index(secrets, Secret, i);
        if (secret->uses > 0 &&
            !g_strv_contains(dialogue->interception->names_without_tls, secret->name))
            return secret->name;
    }
    return NULL;
}

static void dialogue_refuse_exposure(Dialogue *dialogue, const char *name)
{
    const Interception *interception = dialogue->interception;
    const char *host = interception->host;
    g_autofree char *binding = NULL;
    g_autofree char *explanation = NULL;
    if (interception->port == HTTPS_PORT) {
        explanation = g_strdup("tine: a secret goes to port 443 only by HTTPS\n");
    } else {
        binding = g_strdup_printf(strchr(host, ':') ? "%s@[%s]:%u" : "%s@%s:%u", name, host,
                                  interception->port);
        explanation = g_strdup_printf(
            "tine: %s goes to %s only by HTTPS; to send it without TLS, bind it with --secret %s\n",
            name, host, binding);
    }
    trail_note_secret_refusal(interception->trail, name, host, interception->port, binding);
    dialogue_refuse(dialogue, SOUP_STATUS_BAD_REQUEST, explanation);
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

static void request_send(Dialogue *dialogue, Head *request)
{
    g_autoptr(GArray) secrets = secrets_fetch(dialogue);
    g_autoptr(Mask) mask = mask_begin(dialogue);
    Rewriting outcome = request_rewrite(request, dialogue->interception->host, secrets, mask);
    if (outcome == REWRITING_EXCESSIVE) {
        dialogue_refuse(dialogue, SOUP_STATUS_BAD_REQUEST,
                        "tine: the request has too many placeholders\n");
        return;
    }
    const char *exposed = secrets_find_exposed(dialogue, secrets);
    if (exposed) {
        dialogue_refuse_exposure(dialogue, exposed);
        return;
    }
    dialogue->is_spent = body_may_be_ignored(request, &dialogue->upload);
    secrets_note(dialogue->interception, secrets);
    body_put_framing(&dialogue->upload, request->fields);
    head_write(request, &dialogue->server->output);
    dialogue->response =
        response_new(request, g_steal_pointer(&mask), outcome == REWRITING_WITH_SECRET);
    dialogue->uploading = true;
}

static void request_begin(Dialogue *dialogue)
{
    g_auto(Head) request = {0};
    Reading reading = head_read(&request, SOUP_MESSAGE_HEADERS_REQUEST, &dialogue->guest->input);
    if (reading == READING_MALFORMED)
        dialogue_refuse(dialogue, SOUP_STATUS_BAD_REQUEST,
                        "tine: the request is not HTTP/1, or has too long a head\n");
    else if (reading == READING_UNFINISHED)
        return;
    else if (!body_take_framing(&dialogue->upload, request.fields, SOUP_ENCODING_NONE))
        dialogue_refuse(dialogue, SOUP_STATUS_BAD_REQUEST,
                        "tine: the length of the request is ambiguous\n");
    else
        request_send(dialogue, &request);
}

static void upload_relay(Dialogue *dialogue)
{
    if (!dialogue->uploading)
        return;
    ByteQueue content = {0};
    Reading reading = body_read(&dialogue->upload, &dialogue->guest->input, &content);
    dialogue->is_spent |= request_line_find(&content, &dialogue->line_end_matched);
    body_write(&dialogue->upload, &content, &dialogue->server->output, reading == READING_DONE);
    byte_queue_clear(&content);
    dialogue->uploading = reading == READING_UNFINISHED;
    if (reading == READING_MALFORMED)
        dialogue_end(dialogue, CLOSE_RESET);
}

static bool dialogue_has_switched(const Dialogue *dialogue)
{
    return dialogue->response && response_has_switched(dialogue->response);
}

static void guest_hear(Dialogue *dialogue)
{
    Peer *guest = dialogue->guest;
    upload_relay(dialogue);
    bool is_between = !dialogue->over && !dialogue->uploading && !dialogue->response;
    if (is_between && dialogue->is_spent) {
        dialogue_end(dialogue, CLOSE_CLEAN);
    } else if (is_between) {
        request_begin(dialogue);
        upload_relay(dialogue);
    }
    if (!dialogue->uploading && dialogue_has_switched(dialogue))
        bytes_move(&guest->input, &dialogue->server->output, guest->input.size);
    /* Input that is left over while it listens will never be finished. */
    if (guest->ended && (guest->input.size == 0 || dialogue_is_listening(dialogue)))
        peer_close(dialogue->server, guest->ended_by);
}

static void response_hear(Dialogue *dialogue, bool server_paused)
{
    Peer *server = dialogue->server;
    Sequel sequel = server_paused ? SEQUEL_LATE : SEQUEL_SOON;
    if (server->ended)
        sequel = server->ended_by == CLOSE_RESET ? SEQUEL_LOST : SEQUEL_NONE;
    Reading reading =
        response_relay(dialogue->response, &server->input, &dialogue->guest->output, sequel);
    if (reading == READING_DONE)
        g_clear_pointer(&dialogue->response, response_free);
    else if (reading == READING_MALFORMED && response_fault(dialogue->response))
        dialogue_blame_server(dialogue, response_fault(dialogue->response));
    else if (reading == READING_MALFORMED)
        dialogue_end(dialogue, CLOSE_RESET);
}

void dialogue_advance(Dialogue *dialogue, bool server_paused)
{
    Peer *server = dialogue->server;
    if (dialogue->response)
        response_hear(dialogue, server_paused);
    /* Another protocol may go on in one direction. In HTTP, with no answer from us, a client knows
     * to try again on a new connection. */
    if (server->ended && dialogue_has_switched(dialogue))
        peer_close(dialogue->guest, server->ended_by);
    else if (server->ended || (!dialogue->response && server->input.size > 0))
        dialogue_end(dialogue, server->ended_by);
    if (!dialogue->over)
        guest_hear(dialogue);
    if (dialogue->over) {
        byte_queue_clear(&dialogue->guest->input);
        byte_queue_clear(&server->input);
    }
}

bool dialogue_is_listening(const Dialogue *dialogue)
{
    return dialogue->uploading || !dialogue->response || dialogue_has_switched(dialogue);
}

int dialogue_patience_ms(const Dialogue *dialogue)
{
    return dialogue->response ? response_patience_ms(dialogue->response) : -1;
}

#include "engine/network/secrets/switchboard.h"

#include <openssl/x509v3.h>

#include "engine/host/io/loop.h"
#include "cow-store/base/scope.h"
#include "engine/network/secrets/http/mask.h"

/* As ALPN spells a list. */
static const unsigned char protocols[] = "\x08http/1.1\x08http/1.0";

struct Switchboard {
    GMainContext *context;
    pthread_mutex_t lock;
    GThread *thread;

    /* The thread's own. */
    bool stopping;
    GHashTable *cut_values;
    SSL_CTX *answering;
    SSL_CTX *calling;
};

Switchboard *switchboard_new(void)
{
    Switchboard *switchboard = g_new0(Switchboard, 1);
    switchboard->context = g_main_context_new();
    switchboard->cut_values = cut_values_new();
    pthread_mutex_init(&switchboard->lock, NULL);
    return switchboard;
}

static void *switchboard_run(void *data)
{
    Switchboard *switchboard = data;
    while (!switchboard->stopping)
        g_main_context_iteration(switchboard->context, true);
    return NULL;
}

static void switchboard_stop(void *data)
{
    Switchboard *switchboard = data;
    switchboard->stopping = true;
}

void switchboard_free(Switchboard *switchboard)
{
    if (switchboard->thread) {
        loop_post(switchboard->context, switchboard_stop, switchboard);
        g_thread_join(switchboard->thread);
    }
    g_main_context_unref(switchboard->context);
    g_hash_table_unref(switchboard->cut_values);
    SSL_CTX_free(switchboard->answering);
    SSL_CTX_free(switchboard->calling);
    pthread_mutex_destroy(&switchboard->lock);
    g_free(switchboard);
}

static void connection_adopt(void *data)
{
    g_autoptr(GSource) connection = data;
    g_source_attach(connection, g_source_get_context(g_main_current_source()));
}

void switchboard_attach(Switchboard *switchboard, GSource *connection)
{
    LOCK_SCOPE(&switchboard->lock);
    if (!switchboard->thread)
        switchboard->thread = g_thread_new("secrets", switchboard_run, switchboard);
    loop_post(switchboard->context, connection_adopt, connection);
}

GHashTable *switchboard_cut_values(Switchboard *switchboard)
{
    return switchboard->cut_values;
}

static SSL_CTX *settings_new(const SSL_METHOD *method)
{
    SSL_CTX *settings = SSL_CTX_new(method);
    if (!settings)
        return NULL;
    SSL_CTX_set_min_proto_version(settings, TLS1_2_VERSION);
    SSL_CTX_set_options(settings, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(settings, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(settings, 0);
    SSL_CTX_set_mode(settings, SSL_MODE_RELEASE_BUFFERS);
    return settings;
}

static SSL *session_new(SSL_CTX *settings, GError **error)
{
    SSL *session = SSL_new(settings);
    if (!session)
        fail(error, TINE_ERROR_FAILED, "cannot set up TLS: %s", openssl_reason());
    return session;
}

static int protocol_choose(SSL *session, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offered, unsigned offered_size, void *data)
{
    int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_size, protocols,
                                        sizeof protocols - 1, offered, offered_size);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL *switchboard_answer(Switchboard *switchboard, Authority *authority, const char *host,
                        GError **error)
{
    if (!switchboard->answering && (switchboard->answering = settings_new(TLS_server_method())))
        SSL_CTX_set_alpn_select_cb(switchboard->answering, protocol_choose, NULL);
    g_autoptr(SSL) session = session_new(switchboard->answering, error);
    if (!session || !authority_vouch(authority, session, host, error))
        return NULL;
    SSL_set_accept_state(session);
    return g_steal_pointer(&session);
}

static bool session_expect(SSL *session, const char *host)
{
    SSL_set_verify(session, SSL_VERIFY_PEER, NULL);
    SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (g_hostname_is_ip_address(host))
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host);
    return *host && SSL_set1_host(session, host) && SSL_set_tlsext_host_name(session, host);
}

SSL *switchboard_call(Switchboard *switchboard, const char *host, GError **error)
{
    if (!switchboard->calling && (switchboard->calling = settings_new(TLS_client_method())))
        SSL_CTX_set_default_verify_paths(switchboard->calling);
    g_autoptr(SSL) session = session_new(switchboard->calling, error);
    if (!session)
        return NULL;
    if (!session_expect(session, host)) {
        fail(error, TINE_ERROR_FAILED, "cannot ask for %s by TLS: %s", host, openssl_reason());
        return NULL;
    }
    SSL_set_connect_state(session);
    return g_steal_pointer(&session);
}

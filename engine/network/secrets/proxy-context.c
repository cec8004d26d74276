#include "engine/network/secrets/proxy-context.h"

#include <openssl/x509v3.h>

#include "cow-store/base/scope.h"
#include "engine/host/io/loop.h"
#include "engine/network/secrets/http/mask.h"

/* As ALPN spells a list. */
static const unsigned char protocols[] = "\x08http/1.1\x08http/1.0";

struct ProxyContext {
    GMainContext *loop;
    pthread_mutex_t lock;
    GThread *thread;

    /* The thread's own. */
    bool stopping;
    GHashTable *cut_values;
    SSL_CTX *server_settings;
    SSL_CTX *client_settings;
};

ProxyContext *proxy_context_new(void)
{
    ProxyContext *context = g_new0(ProxyContext, 1);
    context->loop = g_main_context_new();
    context->cut_values = cut_values_new();
    pthread_mutex_init(&context->lock, NULL);
    return context;
}

static void *proxy_context_run(void *data)
{
    ProxyContext *context = data;
    while (!context->stopping)
        g_main_context_iteration(context->loop, true);
    return NULL;
}

static void proxy_context_stop(void *data)
{
    ProxyContext *context = data;
    context->stopping = true;
}

void proxy_context_free(ProxyContext *context)
{
    if (context->thread) {
        loop_post(context->loop, proxy_context_stop, context);
        g_thread_join(context->thread);
    }
    g_main_context_unref(context->loop);
    g_hash_table_unref(context->cut_values);
    SSL_CTX_free(context->server_settings);
    SSL_CTX_free(context->client_settings);
    pthread_mutex_destroy(&context->lock);
    g_free(context);
}

static void connection_adopt(void *data)
{
    g_autoptr(GSource) connection = data;
    g_source_attach(connection, g_source_get_context(g_main_current_source()));
}

void proxy_context_attach(ProxyContext *context, GSource *connection)
{
    LOCK_SCOPE(&context->lock);
    if (!context->thread)
        context->thread = g_thread_new("secrets", proxy_context_run, context);
    loop_post(context->loop, connection_adopt, connection);
}

GHashTable *proxy_context_cut_values(ProxyContext *context)
{
    return context->cut_values;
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

SSL *proxy_context_new_tls_server(ProxyContext *context, Authority *authority, const char *host,
                                  GError **error)
{
    if (!context->server_settings && (context->server_settings = settings_new(TLS_server_method())))
        SSL_CTX_set_alpn_select_cb(context->server_settings, protocol_choose, NULL);
    g_autoptr(SSL) session = session_new(context->server_settings, error);
    if (!session || !authority_issue(authority, session, host, error))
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

SSL *proxy_context_new_tls_client(ProxyContext *context, const char *host, GError **error)
{
    if (!context->client_settings && (context->client_settings = settings_new(TLS_client_method())))
        SSL_CTX_set_default_verify_paths(context->client_settings);
    g_autoptr(SSL) session = session_new(context->client_settings, error);
    if (!session)
        return NULL;
    if (!session_expect(session, host)) {
        fail(error, TINE_ERROR_FAILED, "cannot ask for %s by TLS: %s", host, openssl_reason());
        return NULL;
    }
    SSL_set_connect_state(session);
    return g_steal_pointer(&session);
}

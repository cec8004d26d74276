/* tine-connect HOST[:PORT] CA-FILE: carries the bytes of CONNECTOR_FD to an engine, over TLS. */
#include <netdb.h>
#include <signal.h>
#include <stdio.h>

#include "cow-store/base/scope.h"
#include "grpc-api/clients/common/rpc/remote.h"
#include "grpc-api/transport/tls.h"

#define DEFAULT_PORT "8463"

enum {
    TIMEOUT_S = 30
};

G_STATIC_ASSERT(TINE_ERROR_UNAVAILABLE < 10);

static int connect_tcp(const char *host, const char *port, GError **error)
{
    struct addrinfo *addresses;
    int status =
        getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (status != 0) {
        fail(error, TINE_ERROR_NOT_FOUND, "%s", gai_strerror(status));
        return -1;
    }
    int fd = -1, cause = 0;
    for (const struct addrinfo *each = addresses; each && fd < 0; each = each->ai_next) {
        fd = socket(each->ai_family, SOCK_STREAM, 0);
        const struct timeval timeout = {.tv_sec = TIMEOUT_S};
        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0 ||
            connect(fd, each->ai_addr, each->ai_addrlen) < 0) {
            cause = errno == EINPROGRESS ? ETIMEDOUT : errno;
            fd_clear(&fd);
        }
    }
    freeaddrinfo(addresses);
    if (fd < 0)
        fail(error, cause == ECONNREFUSED ? TINE_ERROR_UNAVAILABLE : TINE_ERROR_FAILED, "%s",
             g_strerror(cause));
    return fd;
}

static bool handshake(SSL *tls, const char *host, GError **error)
{
    SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
    SSL_set_alpn_protos(tls, (const uint8_t *)TLS_PROTOCOL, strlen(TLS_PROTOCOL));
    if (!g_hostname_is_ip_address(host))
        SSL_set_tlsext_host_name(tls, host);
    if (SSL_set1_host(tls, host) && SSL_connect(tls) == 1)
        return true;
    long result = SSL_get_verify_result(tls);
    if (result == X509_V_OK)
        return fail(error, TINE_ERROR_FAILED, "TLS has failed: %s", tls_reason());
    if (result == X509_V_ERR_HOSTNAME_MISMATCH || result == X509_V_ERR_IP_ADDRESS_MISMATCH)
        return fail(error, TINE_ERROR_DENIED, "its certificate is for another name");
    return fail(error, TINE_ERROR_DENIED, "its certificate is not trusted (%s); see TINE_CA_FILE",
                X509_verify_cert_error_string(result));
}

static SSL *connect_tls(const char *address, const char *ca_file, GError **error)
{
    g_autofree char *uri = g_strconcat("tine://", address, NULL);
    g_autofree char *host = NULL;
    g_autofree char *path = NULL;
    int port = -1;
    if (!g_uri_split(uri, 0, NULL, NULL, &host, &port, &path, NULL, NULL, NULL) || !*host ||
        *path) {
        fail(error, TINE_ERROR_INVALID, "TINE_HOST must be HOST or HOST:PORT");
        return NULL;
    }
    g_autoptr(SSL_CTX) context = tls_context_new(TLS_client_method());
    if (!(*ca_file ? SSL_CTX_load_verify_file(context, ca_file)
                   : SSL_CTX_set_default_verify_paths(context))) {
        fail(error, TINE_ERROR_INVALID, "cannot use TINE_CA_FILE: %s", tls_reason());
        return NULL;
    }
    g_autofree char *service = port < 0 ? g_strdup(DEFAULT_PORT) : g_strdup_printf("%d", port);
    int fd = connect_tcp(host, service, error);
    g_autoptr(SSL) tls = fd >= 0 ? tls_new(context, fd) : NULL;
    return tls && handshake(tls, host, error) ? g_steal_pointer(&tls) : NULL;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("tine-connect: this program is for 'tine' to start\n", stderr);
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    g_autoptr(GError) error = NULL;
    g_autoptr(SSL) tls = connect_tls(argv[1], argv[2], &error);
    if (error) {
        printf("%d%s", error->code, error->message);
        return EXIT_FAILURE;
    }
    dup2(STDERR_FILENO, STDOUT_FILENO);
    tls_pump(tls, CONNECTOR_FD);
    return EXIT_SUCCESS;
}

/* TLS works on memory, and never on the socket. So it cannot want to read in order to write, and a
 * ClientHello that it rejects can still be passed on. */
#include "engine/network/secrets/peer.h"

#include <sys/socket.h>

#include "cow-store/base/scope.h"

enum {
    READ_BYTES = 64 * 1024,
    BACKLOG_BYTES_MAX = 64 * 1024,
};

void peer_init(Peer *peer, int fd)
{
    *peer = (Peer){.fd = fd};
}

void peer_clear(Peer *peer)
{
    SSL_free(peer->session);
    byte_queue_clear(&peer->input);
    byte_queue_clear(&peer->output);
    byte_queue_clear(&peer->records);
    fd_clear(&peer->fd);
}

static void tls_fail(Peer *peer)
{
    long verdict = SSL_get_verify_result(peer->session);
    const char *reason = openssl_reason();
    peer->failure = verdict == X509_V_OK ? reason : X509_verify_cert_error_string(verdict);
    peer->ended = true;
    peer->ended_by = CLOSE_RESET;
}

static void tls_decrypt(Peer *peer, const void *records, size_t size)
{
    BIO_write(SSL_get_rbio(peer->session), records, (int)size);
    uint8_t plain[SSL3_RT_MAX_PLAIN_LENGTH];
    int result;
    ERR_clear_error();
    while ((result = SSL_read(peer->session, plain, sizeof plain)) > 0)
        byte_queue_append(&peer->input, plain, (size_t)result);
    int cause = SSL_get_error(peer->session, result);
    if (cause == SSL_ERROR_ZERO_RETURN) {
        peer->ended = true;
        peer->ended_by = CLOSE_CLEAN;
    } else if (cause != SSL_ERROR_WANT_READ) {
        tls_fail(peer);
    }
}

static void tls_encrypt_output(Peer *peer)
{
    if (peer_is_ready(peer) && !peer->failure) {
        if (peer->output.size > 0 &&
            SSL_write(peer->session, byte_queue_front(&peer->output), (int)peer->output.size) <= 0)
            tls_fail(peer);
        else if (peer->close_notify_due)
            SSL_shutdown(peer->session);
        peer->close_notify_due = false;
    }
    if (peer_is_ready(peer) || peer->ended)
        byte_queue_drop(&peer->output, peer->output.size);
    BIO *encrypted = SSL_get_wbio(peer->session);
    size_t size = BIO_ctrl_pending(encrypted);
    if (size > 0)
        BIO_read(encrypted, byte_queue_extend(&peer->records, size), (int)size);
}

bool peer_start_tls(Peer *peer, SSL *session)
{
    SSL_set_bio(session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    Peer secured = {
        .fd = peer->fd, .session = session, .ended = peer->ended, .ended_by = peer->ended_by};
    tls_decrypt(&secured, byte_queue_front(&peer->input), peer->input.size);
    if (secured.failure) {
        secured.fd = -1;
        peer_clear(&secured);
        return false;
    }
    byte_queue_clear(&peer->input);
    *peer = secured;
    return true;
}

bool peer_is_ready(const Peer *peer)
{
    return !peer->session || SSL_is_init_finished(peer->session);
}

bool peer_receive(Peer *peer)
{
    uint8_t bytes[READ_BYTES];
    ssize_t size = recv(peer->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size > 0 && peer->session) {
        tls_decrypt(peer, bytes, (size_t)size);
    } else if (size > 0) {
        byte_queue_append(&peer->input, bytes, (size_t)size);
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        peer->ended = true;
        if (size < 0)
            peer->ended_by = CLOSE_RESET;
        else if (peer->session && peer->ended_by == CLOSE_CLEAN)
            peer->ended_by = CLOSE_WITHOUT_NOTIFY;
    }
    return size > 0;
}

/* A socket reports its error once, so the next read will find an ordinary end. EPIPE says that one
 * did come first. */
static void send_fail(Peer *peer, int cause)
{
    peer->write_failed = true;
    if (cause != EPIPE && !peer->ended)
        peer->ended_by = CLOSE_RESET;
}

void peer_send(Peer *peer)
{
    if (peer->session)
        tls_encrypt_output(peer);
    ByteQueue *queue = peer->session ? &peer->records : &peer->output;
    if (queue->size > 0 && !peer->write_failed) {
        ssize_t size =
            send(peer->fd, byte_queue_front(queue), queue->size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (size >= 0)
            byte_queue_drop(queue, (size_t)size);
        else if (errno != EAGAIN && errno != EINTR)
            send_fail(peer, errno);
    }
    if (peer->write_failed)
        byte_queue_clear(queue);
    if (peer->closing && !peer->closed && queue->size == 0) {
        if (peer->closed_by != CLOSE_RESET)
            shutdown(peer->fd, SHUT_WR);
        peer->closed = true;
    }
}

void peer_close(Peer *peer, CloseKind kind)
{
    if (peer->closing)
        return;
    peer->closing = true;
    peer->closed_by = kind;
    peer->close_notify_due = kind == CLOSE_CLEAN;
}

bool peer_has_backlog(const Peer *peer)
{
    return (peer->session ? peer->records.size : peer->output.size) > 0;
}

bool peer_is_full(const Peer *peer)
{
    return peer->output.size + peer->records.size >= BACKLOG_BYTES_MAX;
}

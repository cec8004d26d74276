#include "tests/unit/secrets/fixture.h"

#include <signal.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

/* These five take the place of the audit record. */
static pthread_mutex_t uses_lock = PTHREAD_MUTEX_INITIALIZER;
static char uses[4096];

Trail *trail_ref(Trail *trail)
{
    return trail;
}

void trail_unref(Trail *trail)
{
}

void trail_note_secret(Trail *trail, const char *name, const char *host, uint16_t port)
{
    LOCK_SCOPE(&uses_lock);
    g_snprintf(uses + strlen(uses), sizeof uses - strlen(uses), "%s@%s:%u ", name, host, port);
}

/* Only plain HTTP through the host's proxy has this to say. */
void trail_note_connection(Trail *trail, const ConnectionNote *note)
{
    g_assert_not_reached();
}

void trail_note_secret_refusal(Trail *trail, const char *name, const char *host, uint16_t port,
                               const char *binding)
{
    LOCK_SCOPE(&uses_lock);
    g_snprintf(uses + strlen(uses), sizeof uses - strlen(uses), "needs:%s ", binding ?: "");
}

const char *fixture_uses(void)
{
    LOCK_SCOPE(&uses_lock);
    return g_intern_string(uses);
}

static void end_clear(End *end)
{
    g_clear_pointer(&end->session, SSL_free);
    fd_clear(&end->fd);
}

/* Returns the interceptor's descriptor. */
static int end_open(End *end, const char *placeholder)
{
    int pair[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    end_clear(end);
    *end = (End){.fd = pair[0], .placeholder = placeholder};
    return pair[1];
}

void fixture_connect(Fixture *fixture, const char *host)
{
    const Interception interception = {
        .guest_fd = end_open(&fixture->guest, fixture->placeholder),
        .server_fd = end_open(&fixture->server, fixture->placeholder),
        .host = host,
        .port = fixture->port,
        .secret_names = (const char *const[]){"TOKEN", "UNSET", NULL},
        .names_without_tls = (const char *const[]){fixture->is_tls_only ? NULL : "TOKEN", NULL},
    };
    if (fixture->shared_end)
        g_atomic_rc_box_release((void *)fixture->shared_end);
    fixture->shared_end = interceptor_serve(fixture->vault, &interception);
}

static void fixture_set_up(Fixture *fixture, const void *data)
{
    signal(SIGPIPE, SIG_IGN);
    *uses = '\0';
    *fixture = (Fixture){.port = 8080, .guest.fd = -1, .server.fd = -1};
    fixture->folder = g_dir_make_tmp("tine-secrets-XXXXXX", NULL);
    g_autofree char *public_path = g_build_filename(fixture->folder, "public.pem", NULL);
    fixture->public_authority = authority_open(public_path, NULL);
    g_setenv("SSL_CERT_FILE", public_path, true);

    g_autofree char *directory = g_build_filename(fixture->folder, "secrets", NULL);
    fixture->vault = vault_open(directory, NULL);
    g_assert_true(vault_set(fixture->vault, "TOKEN", VALUE, strlen(VALUE), NULL));
    fixture->placeholder = vault_placeholder(fixture->vault, "TOKEN");
    fixture_connect(fixture, HOST);
}

static void fixture_tear_down(Fixture *fixture, const void *data)
{
    vault_close(fixture->vault);
    g_atomic_rc_box_release((void *)fixture->shared_end);
    end_clear(&fixture->guest);
    end_clear(&fixture->server);
    authority_free(fixture->public_authority);
    g_assert_true(path_remove(fixture->folder, NULL));
    g_free(fixture->placeholder);
    g_free(fixture->folder);
}

void fixture_add(const char *path, void (*test)(Fixture *fixture, const void *data))
{
    g_test_add(path, Fixture, NULL, fixture_set_up, test, fixture_tear_down);
}

static SSL *end_begin_session(End *end)
{
    SSL_CTX *settings = SSL_CTX_new(TLS_method());
    end->session = SSL_new(settings);
    SSL_CTX_free(settings);
    SSL_set_fd(end->session, end->fd);
    return end->session;
}

void guest_start_tls(Fixture *fixture, const char *host)
{
    SSL *session = end_begin_session(&fixture->guest);
    const char *pem = authority_certificate(vault_authority(fixture->vault, NULL));
    g_autoptr(BIO) text = BIO_new_mem_buf(pem, -1);
    g_autoptr(X509) authority = PEM_read_bio_X509(text, NULL, NULL, NULL);
    X509_STORE_add_cert(SSL_CTX_get_cert_store(SSL_get_SSL_CTX(session)), authority);
    X509_VERIFY_PARAM_set_flags(SSL_get0_param(session), X509_V_FLAG_X509_STRICT);
    X509_VERIFY_PARAM_set_time(SSL_get0_param(session), time(NULL) - 30L * 24 * 60 * 60);
    SSL_set1_host(session, host);
    SSL_set_alpn_protos(session, (const unsigned char *)"\x02h2\x08http/1.1", 12);
    g_assert_cmpint(SSL_connect(session), ==, 1);
    g_assert_cmpstr(X509_verify_cert_error_string(SSL_get_verify_result(session)), ==, "ok");
}

bool server_start_tls(Fixture *fixture, Authority *authority, const char *host)
{
    SSL *session = end_begin_session(&fixture->server);
    g_assert_true(authority_issue(authority, session, host, NULL));
    return SSL_accept(session) == 1;
}

void end_write(End *end, const void *data, size_t size)
{
    g_assert_true(end->session ? SSL_write(end->session, data, (int)size) > 0
                               : file_write(end->fd, data, size));
}

void end_say(End *end, const char *text)
{
    g_autoptr(GString) said = g_string_new(text);
    g_string_replace(said, "$", end->placeholder, 0);
    end_write(end, said->str, said->len);
}

char *end_read(End *end, size_t size)
{
    char *bytes = g_malloc0(size + 1);
    ssize_t got = 1;
    for (size_t done = 0; done < size && got > 0; done += (size_t)got)
        got = end->session ? SSL_read(end->session, bytes + done, (int)(size - done))
                           : read(end->fd, bytes + done, size - done);
    return bytes;
}

static const char *received_keep(GString *received, const End *end)
{
    static char *kept;
    g_string_replace(received, end->placeholder, "$", 0);
    g_free(kept);
    return kept = g_strdup(received->str);
}

const char *end_receive(End *end, const char *mark)
{
    g_autoptr(GString) received = g_string_new(NULL);
    while (!mark || !g_str_has_suffix(received->str, mark)) {
        g_autofree char *byte = end_read(end, 1);
        if (!*byte)
            break;
        g_string_append(received, byte);
        if (g_str_has_suffix(received->str, end->placeholder))
            g_string_replace(received, end->placeholder, "$", 0);
    }
    return received_keep(received, end);
}

const char *end_receive_chunks(End *end)
{
    g_autoptr(GString) received = g_string_new(NULL);
    for (size_t size = 1; size > 0;) {
        size = g_ascii_strtoull(end_receive(end, "\r\n"), NULL, 16);
        g_autofree char *chunk = end_read(end, size);
        g_string_append(received, chunk);
        assert_hears(end, "\r\n");
    }
    return received_keep(received, end);
}

const char *fixture_ask(Fixture *fixture, const char *request)
{
    end_say(&fixture->guest, request);
    return end_receive_head(&fixture->server);
}

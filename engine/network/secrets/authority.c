#include "engine/network/secrets/authority.h"

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"

enum {
    /* An exact fork's clock is as old as its snapshot. */
    BACKDATED_DAYS = 330,
    /* With those, under the 398 days that browsers accept. */
    LEAF_DAYS = 60,
    AUTHORITY_DAYS = 30 * 365,
    /* A wildcard lets a guest ask for any number of names. */
    LEAVES_MAX = 1024,
    COMMON_NAME_BYTES_MAX = 64,
};

struct Authority {
    EVP_PKEY *key;
    X509 *certificate;
    char *pem;
    uint32_t subject_hash;
    EVP_PKEY *leaf_key; /* shared by the leaves, and never stored */
    GHashTable *leaves; /* by host */
    int64_t leaves_day;
};

static bool subject_add(X509 *certificate, const char *field, const char *text)
{
    return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_UTF8,
                                      (const unsigned char *)text, -1, -1, 0);
}

static bool extension_add(X509 *certificate, X509 *issuer, int kind, const char *text)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, kind, text);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

static bool certificate_begin(X509 *certificate, EVP_PKEY *key, const char *name, int days)
{
    uint64_t serial;
    return RAND_bytes((unsigned char *)&serial, sizeof serial) == 1 &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
           X509_set_version(certificate, X509_VERSION_3) && X509_set_pubkey(certificate, key) &&
           X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, NULL) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
           subject_add(certificate, "O", "Tine") &&
           (strlen(name) > COMMON_NAME_BYTES_MAX || subject_add(certificate, "CN", name));
}

static bool certificate_sign(X509 *certificate, const Authority *authority)
{
    X509 *issuer = authority->certificate;
    return X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
           extension_add(certificate, issuer, NID_subject_key_identifier, "hash") &&
           extension_add(certificate, issuer, NID_authority_key_identifier, "keyid:always") &&
           X509_sign(certificate, authority->key, EVP_sha256());
}

static bool authority_make(Authority *authority, const char *path, GError **error)
{
    g_autofree char *id = id_generate();
    g_autofree char *name = g_strdup_printf("Tine secrets %.12s", id);
    g_autoptr(BIO) file = BIO_new(BIO_s_mem());
    X509 *own = authority->certificate = X509_new();
    authority->key = EVP_EC_gen("P-256");
    if (!authority->key || !certificate_begin(own, authority->key, name, AUTHORITY_DAYS) ||
        !extension_add(own, own, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") ||
        !extension_add(own, own, NID_key_usage, "critical,keyCertSign,cRLSign") ||
        !certificate_sign(own, authority) ||
        !PEM_write_bio_PrivateKey(file, authority->key, NULL, NULL, 0, NULL, NULL) ||
        !PEM_write_bio_X509(file, own))
        return fail(error, TINE_ERROR_FAILED, "cannot make a certificate authority: %s",
                    openssl_reason());
    char *text;
    size_t size = (size_t)BIO_get_mem_data(file, &text);
    return file_replace(path, text, size, true, error);
}

static bool authority_load(Authority *authority, const char *path, GError **error)
{
    g_autofree char *text = file_load(path, NULL, error);
    if (!text)
        return false;
    g_autoptr(BIO) file = BIO_new_mem_buf(text, -1);
    authority->key = PEM_read_bio_PrivateKey(file, NULL, NULL, "");
    authority->certificate = PEM_read_bio_X509(file, NULL, NULL, "");
    if (authority->key && authority->certificate &&
        X509_check_private_key(authority->certificate, authority->key))
        return true;
    return fail(error, TINE_ERROR_DAMAGED, "%s is damaged (%s); remove it to get a new authority",
                path, openssl_reason());
}

static char *certificate_to_pem(X509 *certificate)
{
    g_autoptr(BIO) memory = BIO_new(BIO_s_mem());
    PEM_write_bio_X509(memory, certificate);
    char *text;
    size_t size = (size_t)BIO_get_mem_data(memory, &text);
    return g_strndup(text, size);
}

Authority *authority_open(const char *path, GError **error)
{
    g_autoptr(Authority) authority = g_new0(Authority, 1);
    authority->leaves =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)X509_free);
    bool exists = g_file_test(path, G_FILE_TEST_EXISTS);
    if (!(exists ? authority_load : authority_make)(authority, path, error))
        return NULL;
    authority->pem = certificate_to_pem(authority->certificate);
    authority->subject_hash = (uint32_t)X509_subject_name_hash(authority->certificate);
    authority->leaf_key = EVP_EC_gen("P-256");
    return g_steal_pointer(&authority);
}

void authority_free(Authority *authority)
{
    g_hash_table_unref(authority->leaves);
    EVP_PKEY_free(authority->leaf_key);
    g_free(authority->pem);
    X509_free(authority->certificate);
    EVP_PKEY_free(authority->key);
    g_free(authority);
}

const char *authority_certificate(const Authority *authority)
{
    return authority->pem;
}

uint32_t authority_subject_hash(const Authority *authority)
{
    return authority->subject_hash;
}

/* Not by extension_add(), whose text would let a comma in `host` add another name. */
static bool leaf_name(X509 *leaf, const char *host)
{
    int kind = g_hostname_is_ip_address(host) ? GEN_IPADD : GEN_DNS;
    GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, kind, host, 0);
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    bool named = name && sk_GENERAL_NAME_push(names, name) &&
                 X509_add1_ext_i2d(leaf, NID_subject_alt_name, names, 0, X509V3_ADD_DEFAULT) == 1;
    GENERAL_NAMES_free(names);
    return named;
}

static X509 *leaf_make(const Authority *authority, const char *host)
{
    g_autoptr(X509) leaf = X509_new();
    X509 *issuer = authority->certificate;
    bool made = certificate_begin(leaf, authority->leaf_key, host, LEAF_DAYS) &&
                leaf_name(leaf, host) &&
                extension_add(leaf, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
                extension_add(leaf, issuer, NID_key_usage, "critical,digitalSignature") &&
                extension_add(leaf, issuer, NID_ext_key_usage, "serverAuth") &&
                certificate_sign(leaf, authority);
    return made ? g_steal_pointer(&leaf) : NULL;
}

static X509 *leaf_get(Authority *authority, const char *host)
{
    int64_t day = g_get_real_time() / G_TIME_SPAN_DAY;
    if (day != authority->leaves_day || g_hash_table_size(authority->leaves) >= LEAVES_MAX)
        g_hash_table_remove_all(authority->leaves);
    authority->leaves_day = day;

    X509 *leaf = g_hash_table_lookup(authority->leaves, host);
    if (!leaf && (leaf = leaf_make(authority, host)))
        g_hash_table_insert(authority->leaves, g_strdup(host), leaf);
    return leaf;
}

bool authority_issue(Authority *authority, SSL *session, const char *host, GError **error)
{
    X509 *leaf = leaf_get(authority, host);
    if (leaf && SSL_use_cert_and_key(session, leaf, authority->leaf_key, NULL, 1) == 1)
        return true;
    return fail(error, TINE_ERROR_FAILED, "cannot make a certificate for %s: %s", host,
                openssl_reason());
}

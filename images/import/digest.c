#include "images/import/digest.h"

#include <openssl/evp.h>

#include "cow-store/base/file.h"
#include "cow-store/base/text.h"
#include "snapshot/name.h"

enum {
    CHUNK_BYTES = 256 * 1024
};

struct Digest {
    EVP_MD_CTX *context;
    char *expected;
};

Digest *digest_new(const char *expected, GError **error)
{
    if (!g_regex_match_simple("^sha(256:[0-9a-f]{64}|512:[0-9a-f]{128})\\z", expected, G_REGEX_RAW,
                              0)) {
        g_autofree char *quoted = name_quote(expected);
        fail(error, TINE_ERROR_INVALID, "%s is no SHA-256 or SHA-512 digest", quoted);
        return NULL;
    }
    Digest *digest = g_new(Digest, 1);
    *digest = (Digest){EVP_MD_CTX_new(), g_strdup(expected)};
    EVP_DigestInit(digest->context,
                   g_str_has_prefix(expected, "sha256") ? EVP_sha256() : EVP_sha512());
    return digest;
}

void digest_free(Digest *digest)
{
    EVP_MD_CTX_free(digest->context);
    g_free(digest->expected);
    g_free(digest);
}

void digest_add(const void *data, size_t size, void *digest)
{
    EVP_DigestUpdate(((Digest *)digest)->context, data, size);
}

bool digest_finish(Digest *digest, GError **error)
{
    uint8_t bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal(digest->context, bytes, &size);
    g_autofree char *hex = hex_of_bytes(bytes, size);
    return g_str_equal(hex, strchr(digest->expected, ':') + 1) ||
           fail(error, TINE_ERROR_INVALID, "it is damaged: it does not match its digest %s",
                digest->expected);
}

bool digest_check_slice(const char *expected, Slice slice, GError **error)
{
    g_autoptr(Digest) digest = digest_new(expected, error);
    if (!digest)
        return false;
    g_autofree void *buffer = g_malloc(CHUNK_BYTES);
    for (uint64_t done = 0; done < slice.size_bytes; done += CHUNK_BYTES) {
        size_t size = MIN(slice.size_bytes - done, CHUNK_BYTES);
        if (!file_read_at(slice.fd, buffer, size, slice.offset + done))
            return fail_errno(error, "cannot read it");
        digest_add(buffer, size, digest);
    }
    return digest_finish(digest, error);
}

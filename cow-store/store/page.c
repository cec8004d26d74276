#include "cow-store/store/page.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <string.h>

#include "cow-store/base/text.h"

/* OpenSSL would take itself apart at exit, under threads that have used it and are still ending. */
__attribute__((constructor)) static void keep_openssl(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
}

/* Fetched once: EVP_sha256() would look the algorithm up, under a lock, for each page. */
static EVP_MD *sha256;

static void fetch_sha256(void)
{
    sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

bool bytes_are_zero(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

PageId page_id_of(const void *data, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    PageId id = {0};
    if (bytes_are_zero(data, size))
        return id;
    pthread_once(&once, fetch_sha256);
    if (!EVP_Digest(data, size, id.bytes, NULL, sha256, NULL))
        g_error("OpenSSL cannot compute SHA-256");
    return id;
}

bool page_id_matches(const PageId *id, const void *data, size_t size)
{
    PageId actual = page_id_of(data, size);
    return page_id_equal(&actual, id);
}

bool page_id_is_zero(const PageId *id)
{
    return page_id_equal(id, &(PageId){0});
}

bool page_id_equal(const PageId *a, const PageId *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

static unsigned member_hash(const void *id)
{
    unsigned hash;
    memcpy(&hash, id, sizeof hash);
    return hash;
}

static gboolean member_equal(const void *a, const void *b)
{
    return page_id_equal(a, b);
}

GHashTable *page_id_set_new(GDestroyNotify free_member)
{
    return g_hash_table_new_full(member_hash, member_equal, free_member, NULL);
}

char *page_id_to_text(const PageId *id)
{
    return hex_of_bytes(id->bytes, sizeof id->bytes);
}

void *pages_new(size_t count)
{
    return g_aligned_alloc(count, PAGE_BYTES, PAGE_BYTES);
}

void pages_clear(void *pointer_to_pages)
{
    g_clear_pointer((void **)pointer_to_pages, g_aligned_free);
}

/* tine-openssl.so, a provider for the OpenSSL 3 of the built-in images.
 *
 * OpenSSL's own generators live in each process, and reseed only after minutes, or when the pid
 * changes. So the forks of a VM would make the same keys. The generator here has no state: it takes
 * every byte from the kernel, which the agent reseeds.
 *
 * It has the name of OpenSSL's default, and openssl.cnf prefers it by a property. A program that
 * cannot load modules, such as a static one, then still finds a generator. It links to nothing of
 * OpenSSL's, so that it also serves a program with a copy of its own, such as Node. */
#include <errno.h>
#include <limits.h>
#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <stdint.h>
#include <string.h>
#include <sys/random.h>

enum {
    STRENGTH_BITS = 256
};

static void *generator_new(void *provider, void *parent, const OSSL_DISPATCH *parent_functions)
{
    static char any;
    return &any;
}

static void generator_free(void *generator)
{
}

static int generator_instantiate(void *generator, unsigned strength, int resists_prediction,
                                 const unsigned char *personalization, size_t size,
                                 const OSSL_PARAM parameters[])
{
    return strength <= STRENGTH_BITS;
}

static int generator_accept(void *generator)
{
    return 1;
}

static int generator_generate(void *generator, unsigned char *out, size_t size, unsigned strength,
                              int resists_prediction, const unsigned char *input, size_t input_size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom(out + done, size - done, 0);
        if (got < 0 && errno != EINTR)
            return 0;
        done += got > 0 ? got : 0;
    }
    return strength <= STRENGTH_BITS;
}

/* `value` fits any integer that OpenSSL asks with, and the guest is little-endian. */
static int parameter_set(OSSL_PARAM *parameter, uint64_t value)
{
    if (!parameter->data || parameter->data_size > sizeof value)
        return 0;
    memcpy(parameter->data, &value, parameter->data_size);
    parameter->return_size = parameter->data_size;
    return 1;
}

static int generator_get_parameters(void *generator, OSSL_PARAM parameters[])
{
    int ok = 1;
    for (OSSL_PARAM *parameter = parameters; parameter && parameter->key; parameter++) {
        if (strcmp(parameter->key, OSSL_RAND_PARAM_STATE) == 0)
            ok &= parameter_set(parameter, EVP_RAND_STATE_READY);
        else if (strcmp(parameter->key, OSSL_RAND_PARAM_STRENGTH) == 0)
            ok &= parameter_set(parameter, STRENGTH_BITS);
        else if (strcmp(parameter->key, OSSL_RAND_PARAM_MAX_REQUEST) == 0)
            ok &= parameter_set(parameter, INT_MAX);
    }
    return ok;
}

#define FUNCTION(id, function) \
    { \
        id, (void (*)(void))(function) \
    }

static const OSSL_DISPATCH generator_functions[] = {
    FUNCTION(OSSL_FUNC_RAND_NEWCTX, generator_new),
    FUNCTION(OSSL_FUNC_RAND_FREECTX, generator_free),
    FUNCTION(OSSL_FUNC_RAND_INSTANTIATE, generator_instantiate),
    FUNCTION(OSSL_FUNC_RAND_UNINSTANTIATE, generator_accept),
    FUNCTION(OSSL_FUNC_RAND_ENABLE_LOCKING, generator_accept),
    FUNCTION(OSSL_FUNC_RAND_GENERATE, generator_generate),
    FUNCTION(OSSL_FUNC_RAND_GET_CTX_PARAMS, generator_get_parameters),
    {0},
};

static const OSSL_ALGORITHM *provider_query(void *provider, int operation, int *no_cache)
{
    static const OSSL_ALGORITHM generators[] = {
        {"CTR-DRBG", "provider=tine", generator_functions, "The kernel's generator"},
        {0},
    };
    *no_cache = 0;
    return operation == OSSL_OP_RAND ? generators : NULL;
}

int OSSL_provider_init(const OSSL_CORE_HANDLE *handle, const OSSL_DISPATCH *in,
                       const OSSL_DISPATCH **out, void **provctx)
{
    static const OSSL_DISPATCH functions[] = {
        FUNCTION(OSSL_FUNC_PROVIDER_QUERY_OPERATION, provider_query),
        {0},
    };
    *out = functions;
    *provctx = NULL;
    return 1;
}

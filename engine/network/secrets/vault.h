/* A home's secrets, and the certificate authority that lets the engine put them into HTTPS
 * requests. Neither is ever in the store. Any thread may call. */
#pragma once

#include "engine/link/link.h"

typedef struct Vault Vault;

/* These two block. Nothing is written until a secret is set. Close it after the last Network. */
Vault *vault_open(const char *directory, GError **error);
void vault_close(Vault *vault);

/* Fails with TINE_ERROR_INVALID unless `name` can be an environment variable's. */
bool secret_check_name(const char *name, GError **error);

/* These two block, and the change is durable on return. It applies to the next request. A value
 * must be able to stand in an HTTP header. */
bool vault_set(Vault *vault, const char *name, const void *value, size_t size, GError **error);
bool vault_remove(Vault *vault, const char *name, GError **error);

/* The names, in order. Free with g_strfreev(). */
GStrv vault_list(Vault *vault);

/* Fails with TINE_ERROR_NOT_FOUND, and says how to set it. Does not block. */
bool vault_require(Vault *vault, const char *name, GError **error);

/* Makes a running guest's commands get placeholders for exactly the secrets `names`, which ends
 * with NULL and may be empty, and makes the guest trust the authority if there are any. Blocks. */
bool vault_configure_guest(Vault *vault, Link *link, const char *const *names, unsigned timeout_ms,
                           Task *task, GError **error);

/* The rest is for the interceptor. */

typedef struct Authority Authority;
typedef struct ProxyContext ProxyContext;

/* Free these two with g_free(). The value is NULL unless the secret is set. */
char *vault_value(Vault *vault, const char *name);
char *vault_placeholder(Vault *vault, const char *name);

/* The last few values that it had since the vault was opened, which a server may still repeat. Free
 * with g_strfreev(). */
GStrv vault_former_values(Vault *vault, const char *name);

/* Blocks on the first call, which may have to make it. It lasts as long as the vault. */
Authority *vault_authority(Vault *vault, GError **error);

ProxyContext *vault_proxy_context(Vault *vault);

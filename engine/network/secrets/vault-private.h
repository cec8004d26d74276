/* What the rest of this folder needs of a vault. Any thread may call. */
#pragma once

#include "engine/network/secrets/authority.h"
#include "engine/network/secrets/switchboard.h"
#include "engine/network/secrets/vault.h"

/* Free these two with g_free(). The value is NULL unless the secret is set. */
char *vault_value(Vault *vault, const char *name);
char *vault_placeholder(Vault *vault, const char *name);

/* The last few values that it had since the vault was opened, which a server may still repeat. Free
 * with g_strfreev(). */
GStrv vault_former_values(Vault *vault, const char *name);

/* Blocks on the first call, which may have to make it. It lasts as long as the vault. */
Authority *vault_authority(Vault *vault, GError **error);

Switchboard *vault_switchboard(Vault *vault);

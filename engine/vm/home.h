/* A home: the folder that has all that one engine stores. While it is open, the engine has its
 * lock, its settings and its stores. Any thread may call, and only opening and closing block. */
#pragma once

#include "engine/audit/audit.h"
#include "engine/host/home-folder.h"
#include "engine/host/settings.h"
#include "engine/network/secrets/vault.h"
#include "snapshot/memory/cache.h"

/* Its folders. */
#define HOME_AUDIT "audit"
#define HOME_CACHE "cache"
#define HOME_DAMAGED "damaged"
#define HOME_DISKS "disks"
#define HOME_EXPORTS "exports"
#define HOME_FORWARDS "forwards"
#define HOME_SCRATCH "scratch"
#define HOME_SECRETS "secrets"
#define HOME_STORE "store"

typedef struct Home Home;

/* Fails with TINE_ERROR_HOME_IN_USE if another engine has it. */
Home *home_open(const char *directory, GMainContext *loop, GError **error);
void home_close(Home *home);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Home, home_close)

/* `name` may be NULL. Free with g_free(). */
char *home_path(const Home *home, const char *folder, const char *name);

/* These last as long as the home is open. */
const char *home_directory(const Home *home);
const char *home_exports_directory(const Home *home);
const HomeFolder *home_folder(const Home *home);
const Settings *home_settings(const Home *home);
Store *home_store(const Home *home);
MemoryCache *home_memory_cache(const Home *home);
Audit *home_audit(const Home *home);
Vault *home_vault(const Home *home);

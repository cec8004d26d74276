/* A store with a real disk server beside it, and libnbd as the client. Failures abort the test. */
#pragma once

#include <libnbd.h>

#include "cow-store/disk/export.h"
#include "tests/unit/cow-store/fixture.h"

#define assert_nbd(call) g_assert_cmpstr((call) >= 0 ? NULL : nbd_get_error(), ==, NULL)

typedef struct nbd_handle Client;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Client, nbd_close)

typedef struct {
    Fixture *fixture;
    char *exports;
    char *socket_path;
    int listener;
    GPid pid;
} Server;

Server *server_new(void);

/* Close all clients first. The server must then exit cleanly. */
void server_free(Server *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Server, server_free)

void server_kill_and_restart(Server *server);

/* disk_begin(), and the wait until the disk is durable. */
Disk *disk_create(const char *directory, const Tree *tree, GError **error);

Disk *server_create_disk(Server *server, const char *name, const Tree *tree);

/* NULL if the server refuses. */
Client *server_connect(Server *server, const char *export_name);

/* Through a new export. */
Client *server_attach(Server *server, const Disk *disk);

/* Ingests what is sealed, and commits it. */
Tree server_commit(Server *server, Disk *disk);

/* Frees `*disk` and opens it again, as a new engine would. */
void disk_reopen(Disk **disk);

void assert_client_reads(Client *client, const void *data, size_t size, uint64_t offset);

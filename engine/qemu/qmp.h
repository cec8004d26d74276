/* A connection to a QEMU monitor. Calls block. One thread at a time may use a Qmp. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "cow-store/base/error.h"

typedef struct Qmp Qmp;

/* Takes `fd`. A command that has no answer after `timeout_ms` fails, though QEMU may yet carry it
 * out, before any later one. The monitor is then overdue until QEMU next answers, and commands
 * are given only seconds. */
Qmp *qmp_open(int fd, unsigned timeout_ms, GError **error);
void qmp_free(Qmp *qmp);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Qmp, qmp_free)

/* As libvirt writes versions: 7.2.5 is 7002005. It is 0 if QEMU did not say. */
unsigned long qmp_qemu_version(const Qmp *qmp);

/* `arguments` is the inside of a JSON object. `fd` goes with the command, unless it is -1. Fails
 * with TINE_ERROR_UNAVAILABLE if QEMU has hung up. */
bool qmp_execute(Qmp *qmp, const char *name, const char *arguments, int fd, GError **error);

/* The same without a descriptor. It returns a new reference to what the command returned. */
json_t *qmp_call(Qmp *qmp, const char *name, const char *arguments, GError **error);

/* For a command without arguments: the number, or the boolean as 0 or 1, that it returns as
 * `member`. Fails with TINE_ERROR_TIMEOUT after `timeout_ms`. Asking the same again then goes on
 * waiting, so that a QEMU which always answers late still gets through. */
bool qmp_query(Qmp *qmp, const char *name, const char *member, unsigned timeout_ms, int64_t *value,
               GError **error);

/* The same for a text. Free with g_free(). */
char *qmp_query_text(Qmp *qmp, const char *name, const char *member, GError **error);

/* The first half of qmp_execute(). `name` must be a constant. A command need not be awaited. */
void qmp_send(Qmp *qmp, const char *name, const char *arguments, int fd);

/* The second half. It gives up if `check` fails, which is asked now and then once QEMU has been
 * silent for `first_check_ms` or is overdue. It returns what qmp_call() does. */
typedef bool (*QmpCheckFunc)(const void *data, GError **error);
json_t *qmp_await_checking(Qmp *qmp, unsigned first_check_ms, QmpCheckFunc check, const void *data,
                           GError **error);

bool qmp_is_overdue(const Qmp *qmp);

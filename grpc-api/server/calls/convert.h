/* Converts the catalog's records into the API's messages, and requests into records. No I/O, and
 * any thread may call. Free messages with message_free(). */
#pragma once

#include "grpc-api/proto/tine/v1/bundles.pb-c.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"
#include "snapshot/bundle/bundle.h"
#include "snapshot/entry.h"

Tine__V1__Vm *vm_to_api(Entry *entry);
Tine__V1__Snapshot *snapshot_to_api(Entry *entry);
Tine__V1__Image *image_to_api(Entry *entry);
Tine__V1__Recording *recording_to_api(Entry *entry);
Tine__V1__Outcome *outcome_to_api(const Record__Outcome *record);
Tine__V1__Resource *resource_to_api(Entry *entry);
Tine__V1__Bundle *bundle_to_api(const Bundle *bundle);
Tine__V1__Forward *forward_to_api(const Record__Forward *record);

/* Lists only the snapshots that are cached build steps if `build_steps`, and otherwise only the
 * rest. */
Tine__V1__ListResponse *list_to_api(GPtrArray *entries, bool build_steps);

Tine__V1__Accelerator accelerator_to_api(Record__Accelerator accelerator);
bool accelerator_from_api(Tine__V1__Accelerator given, Record__Accelerator *accelerator,
                          GError **error);

/* Borrows the strings. `given` may be NULL. */
Record__Policy policy_from_api(const Tine__V1__Policy *given);

/* `given` may be NULL. */
Record__Schedule schedule_from_api(const Tine__V1__Schedule *given);

/* An empty list means every kind. */
bool kinds_from_api(const Tine__V1__Kind *given, size_t count, Kind *kinds, GError **error);

/* The `labels` of any request, as a table that borrows their strings. */
GHashTable *labels_from_api(const void *request);

/* A copy that is valid UTF-8, without which a client would reject the whole message. */
char *text_to_api(const char *text);
char **texts_to_api(char *const *texts, size_t count, size_t *copied);

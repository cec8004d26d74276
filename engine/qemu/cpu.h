/* A guest's CPU, as a profile records it. No I/O. */
#pragma once

#include <jansson.h>

#include "cow-store/base/error.h"
#include "snapshot/records.pb-c.h"

/* The model of a guest for which none was chosen. */
const char *cpu_default_model(Record__Accelerator accelerator, bool nested);

/* What an accelerator that has `offered` can give of `model`, as cpu_query() gives those two. The
 * strings are interned. */
Record__Cpu cpu_from_expansion(Record__Accelerator accelerator, const json_t *model,
                               const json_t *offered);

/* Whether a guest's kernel can run guests on it. */
bool cpu_has_virtualization(const Record__Cpu *cpu);

/* Fails with TINE_ERROR_UNSUPPORTED, and names what is missing, unless an accelerator that has
 * `offered` can give a guest all of `cpu`. */
bool cpu_check_offered(const Record__Cpu *cpu, Record__Accelerator accelerator,
                       const json_t *offered, GError **error);

/* The value of QEMU's option -cpu. Free with g_free(). */
char *cpu_to_option(const Record__Cpu *cpu);

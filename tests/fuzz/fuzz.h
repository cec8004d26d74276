/* What the fuzz targets share. A target takes any bytes, and asserts what its parser promises. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "cow-store/base/error.h"
#include "engine/host/io/byte-queue.h"

typedef struct {
    const uint8_t *bytes;
    size_t size;
} Input;

/* Up to `size` bytes off the front. */
Input input_take(Input *input, size_t size);

/* A little-endian number of `size` bytes off the front, of which the missing ones are zeros. */
uint64_t input_take_number(Input *input, size_t size);

/* Moves up to `size` bytes to `queue`. False if none were left. */
bool input_feed(Input *input, size_t size, ByteQueue *queue);

/* Up to its first NUL. Free with g_free(). */
char *input_as_text(Input input);

/* A new file in memory. */
int input_as_file(Input input);

/* In a folder that lasts as long as the process. Free with g_free(). */
char *scratch_path(const char *name);

/* That a call which has failed says why, and one that has not says nothing. */
void assert_outcome(bool succeeded, const GError *error);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ByteQueue, byte_queue_clear)

/* Each has a folder of its name in seeds/. */
#define FUZZ_TARGETS(X) \
    X(agent_frames) \
    X(agent_session) \
    X(archive) \
    X(browser_json) \
    X(browser_socket) \
    X(bundle) \
    X(bundle_content) \
    X(catalog_entry) \
    X(disk_folder) \
    X(dns) \
    X(dockerfile) \
    X(dockerignore) \
    X(grpc_framing) \
    X(grpc_headers) \
    X(http_request) \
    X(http_response) \
    X(audit_items) \
    X(mcp_request) \
    X(nbd) \
    X(network_rule) \
    X(network_state) \
    X(packets) \
    X(replay_clocks) \
    X(replay_log) \
    X(settings) \
    X(store_frame) \
    X(scan) \
    X(tree_nodes)

#define FUZZ_DECLARE(name) void fuzz_##name(Input input);
FUZZ_TARGETS(FUZZ_DECLARE)

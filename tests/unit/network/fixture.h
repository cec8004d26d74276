/* A Network whose guest is the test, which writes frames by hand and reads them with calls that
 * block. The policy allows one port of the host's loopback, where the test listens. */
#pragma once

#include <netinet/tcp.h>

#include "engine/network/formats/packet.h"
#include "engine/network/network.h"

typedef struct {
    char *folder;
    char *state_path;
    Vault *vault;
    Audit *audit;
    NetworkThread *thread;
    Network *network;
    int listener;
    uint16_t port;
    uint32_t host; /* the address that the guest was given for the host */
    int nic;
    FrameSink from_guest;
    uint8_t frame[PACKET_FRAME_LIMIT];
} Fixture;

void fixture_add(const char *path, void (*test)(Fixture *fixture, const void *data));

/* Plugs in a new NIC. */
bool fixture_attach(Fixture *fixture, GBytes *saved, GError **error);

/* The next packet for the guest. It lasts until the next call. */
Packet guest_receive(Fixture *fixture);

/* The guest's end of a connection to the listener. */
typedef struct {
    Fixture *fixture;
    Packet next; /* the numbers for the next segment */
} Call;

/* Sends a SYN. */
Call call_begin(Fixture *fixture, uint16_t guest_port);

/* Also finishes the handshake, and gives the server's end. */
Call call_open(Fixture *fixture, uint16_t guest_port, int *server);

void call_send(Call *call, uint8_t flags, const void *data, size_t size);

/* The next segment that has one of `flags`. All up to it is counted as received. */
Packet call_await(Call *call, uint8_t flags);

/* Of rules and secrets alike, with spaces between. */
Policy *policy_from(const char *clauses, GError **error);

/* A query for an IPv4 address, whose id is 0x1234. */
GByteArray *query_new(const char *name);

/* A datagram's frame as the guest would send it. */
GByteArray *datagram_new(const Tuple *tuple, const void *data, size_t size);

/* For a FrameSink whose data is a GPtrArray of GByteArray. */
void frames_collect(const uint8_t *frame, size_t size, void *frames);

/* Turns a frame for the guest into the same from the guest. */
void frame_reverse(GByteArray *frame, bool has_ports);

/* Ethernet frames between the guest and its gateway, read and written. No I/O.
 *
 * Reading is by an allow-list. What is not exactly one of the kinds below does not parse, and no
 * byte of a guest's headers is ever passed on: what goes further is written afresh. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "engine/network/rules/address.h"

enum {
    PACKET_MTU = 1500,
    PACKET_FRAME_LIMIT = 14 + PACKET_MTU,
    PACKET_SEGMENT_LIMIT = PACKET_MTU - 40,
    PACKET_DATAGRAM_LIMIT = 65535 - 28,
    /* An ICMP echo up to its sequence number: the type, the code, the checksum, the identifier. */
    PACKET_ECHO_HEADER_BYTES = 6,
    PACKET_ECHO_SEQUENCE_BYTES = 2,
};

typedef enum {
    FROM_GUEST,
    TO_GUEST,
} Direction;

/* The ends of a connection. The guest's address goes without saying. */
typedef struct {
    uint32_t address;
    uint16_t port;
    uint16_t guest_port;
} Tuple;

unsigned tuple_hash(const void *tuple);
gboolean tuple_equal(const void *one, const void *other);

typedef enum {
    PACKET_ARP, /* asks for the MAC of `tuple.address` */
    PACKET_TCP,
    PACKET_UDP,
    /* An echo request from the guest, or a reply to it. Its identifier is `tuple.guest_port`,
     * `tuple.port` is 0, and the data begins with the sequence number. */
    PACKET_PING,
    PACKET_FRAGMENT, /* of a UDP datagram, whose header counts as data */
} PacketKind;

typedef struct {
    PacketKind kind;
    Tuple tuple;
    const uint8_t *data;
    size_t size;
    struct {
        uint8_t flags; /* TH_SYN, TH_ACK, TH_PUSH, TH_FIN and TH_RST */
        uint32_t sequence;
        uint32_t acknowledged;
        uint16_t window;
    } tcp;
    struct {
        uint16_t id;
        size_t offset;
        bool is_last;
    } fragment;
} Packet;

/* `packet` points into `frame`. */
bool packet_parse(const uint8_t *frame, size_t size, Direction direction, Packet *packet);

/* The sequence number that follows a TCP segment. */
uint32_t packet_sequence_end(const Packet *segment);

/* Joins fragments that come in order, a datagram at a time. A zeroed one is empty. */
typedef struct {
    GByteArray *bytes;
    uint32_t address;
    uint16_t id;
} Reassembly;

/* True if `packet`, a fragment, completed a datagram. It is then that datagram, until the clear. */
bool reassembly_add(Reassembly *reassembly, Packet *packet);
void reassembly_clear(Reassembly *reassembly);

typedef struct {
    void (*write)(const uint8_t *frame, size_t size, void *data);
    void *data;
} FrameSink;

/* Says that `address` is at the sender's MAC. */
void packet_write_arp(const FrameSink *sink, Direction direction, uint32_t address);
void packet_write_tcp(const FrameSink *sink, Direction direction, const Packet *segment);

/* These go to the guest. A large datagram takes several frames. */
void packet_write_udp(const FrameSink *sink, const Tuple *tuple, const void *data, size_t size);
void packet_write_echo_reply(const FrameSink *sink, const Tuple *tuple, const void *data,
                             size_t size);

/* Answers a TCP segment with a reset, and a datagram or a ping with an ICMP error. */
void packet_write_refusal(const FrameSink *sink, const Packet *packet);

#include "engine/network/formats/packet.h"

#include <net/ethernet.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#include "engine/network/formats/bytes.h"

enum {
    ARP_BYTES = 28,
    IP_BYTES = 20,
    TCP_BYTES = 20,
    UDP_BYTES = 8,
    ICMP_BYTES = 8,
    QUOTED_BYTES = IP_BYTES + 8,
    IP_PAYLOAD_LIMIT = PACKET_MTU - IP_BYTES,
    IP_PLAIN_V4 = 0x45, /* with no options */
    ARP_REQUEST = 1,
    ARP_REPLY = 2,
};

/* The sender's, by Direction. The gateway's is the one that libslirp derives from its address. */
static const uint8_t macs[][ETH_ALEN] = {
    [FROM_GUEST] = {0x52, 0x54, 0x00, 0x74, 0x69, 0x6e},
    [TO_GUEST] = {0x52, 0x55, 0x0a, 0x00, 0x02, 0x02},
};

/* IPv4 over Ethernet. */
static const uint8_t arp_preamble[] = {0, 1, 8, 0, ETH_ALEN, 4};

unsigned tuple_hash(const void *tuple)
{
    const Tuple *ends = tuple;
    return ends->address * 31 + ((unsigned)ends->port << 16 | ends->guest_port);
}

gboolean tuple_equal(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(Tuple)) == 0;
}

uint32_t packet_sequence_end(const Packet *segment)
{
    return segment->tcp.sequence + segment->size + !!(segment->tcp.flags & TH_SYN) +
           !!(segment->tcp.flags & TH_FIN);
}

/* Reading. Checksums are not checked, since nothing on the way can damage a frame. */

static bool arp_parse(const uint8_t *arp, size_t size, Packet *packet)
{
    if (size < ARP_BYTES || memcmp(arp, arp_preamble, sizeof arp_preamble) != 0)
        return false;
    packet->kind = PACKET_ARP;
    packet->tuple.address = get_be32(arp + 24);
    return get_be16(arp + 6) == ARP_REQUEST && get_be32(arp + 14) == GUEST_V4;
}

/* Reads the ports, and leaves `data` at what follows a header of `header_size`. */
static bool transport_parse(Packet *packet, Direction direction, size_t header_size)
{
    if (header_size > packet->size)
        return false;
    packet->tuple.guest_port = get_be16(packet->data + (direction == FROM_GUEST ? 0 : 2));
    packet->tuple.port = get_be16(packet->data + (direction == FROM_GUEST ? 2 : 0));
    packet->data += header_size;
    packet->size -= header_size;
    return packet->tuple.guest_port != 0 && packet->tuple.port != 0;
}

static bool tcp_parse(Packet *packet, Direction direction)
{
    const uint8_t *tcp = packet->data;
    if (packet->size < TCP_BYTES)
        return false;
    packet->kind = PACKET_TCP;
    packet->tcp.sequence = get_be32(tcp + 4);
    packet->tcp.acknowledged = get_be32(tcp + 8);
    packet->tcp.flags = tcp[13] & (TH_SYN | TH_ACK | TH_PUSH | TH_FIN | TH_RST);
    packet->tcp.window = get_be16(tcp + 14);
    size_t header_size = (tcp[12] >> 4) * sizeof(uint32_t);
    return header_size >= TCP_BYTES && transport_parse(packet, direction, header_size);
}

static bool udp_parse(Packet *packet, Direction direction)
{
    packet->kind = PACKET_UDP;
    return packet->size >= UDP_BYTES && get_be16(packet->data + 4) == packet->size &&
           transport_parse(packet, direction, UDP_BYTES);
}

static bool ping_parse(Packet *packet, Direction direction)
{
    if (packet->size < ICMP_BYTES ||
        packet->data[0] != (direction == FROM_GUEST ? ICMP_ECHO : ICMP_ECHOREPLY))
        return false;
    packet->kind = PACKET_PING;
    packet->tuple.guest_port = get_be16(packet->data + 4);
    packet->data += PACKET_ECHO_HEADER_BYTES;
    packet->size -= PACKET_ECHO_HEADER_BYTES;
    return true;
}

static bool ip_parse(const uint8_t *ip, size_t size, Direction direction, Packet *packet)
{
    if (size < IP_BYTES || ip[0] != IP_PLAIN_V4)
        return false;
    size_t total = get_be16(ip + 2);
    uint32_t guest = get_be32(ip + (direction == FROM_GUEST ? 12 : 16));
    packet->tuple.address = get_be32(ip + (direction == FROM_GUEST ? 16 : 12));
    Address remote = address_from_v4(packet->tuple.address);
    if (total <= IP_BYTES || total > size || guest != GUEST_V4 || !address_is_unicast(&remote))
        return false;
    packet->data = ip + IP_BYTES;
    packet->size = total - IP_BYTES;

    uint16_t place = get_be16(ip + 6);
    if (place & (IP_MF | IP_OFFMASK)) {
        packet->kind = PACKET_FRAGMENT;
        packet->fragment.id = get_be16(ip + 4);
        packet->fragment.offset = (size_t)(place & IP_OFFMASK) * 8;
        packet->fragment.is_last = !(place & IP_MF);
        return ip[9] == IPPROTO_UDP;
    }
    if (ip[9] == IPPROTO_TCP)
        return tcp_parse(packet, direction);
    if (ip[9] == IPPROTO_UDP)
        return udp_parse(packet, direction);
    return ip[9] == IPPROTO_ICMP && ping_parse(packet, direction);
}

bool packet_parse(const uint8_t *frame, size_t size, Direction direction, Packet *packet)
{
    *packet = (Packet){0};
    if (size < ETH_HLEN || size > PACKET_FRAME_LIMIT ||
        memcmp(frame + ETH_ALEN, macs[direction], ETH_ALEN) != 0)
        return false;
    uint16_t type = get_be16(frame + 12);
    if (type == ETHERTYPE_ARP)
        return arp_parse(frame + ETH_HLEN, size - ETH_HLEN, packet);
    return type == ETHERTYPE_IP && memcmp(frame, macs[!direction], ETH_ALEN) == 0 &&
           ip_parse(frame + ETH_HLEN, size - ETH_HLEN, direction, packet);
}

void reassembly_clear(Reassembly *reassembly)
{
    g_clear_pointer(&reassembly->bytes, g_byte_array_unref);
}

bool reassembly_add(Reassembly *reassembly, Packet *packet)
{
    if (packet->fragment.offset == 0) {
        reassembly_clear(reassembly);
        *reassembly = (Reassembly){g_byte_array_new(), packet->tuple.address, packet->fragment.id};
    }
    GByteArray *bytes = reassembly->bytes;
    if (!bytes || reassembly->address != packet->tuple.address ||
        reassembly->id != packet->fragment.id || bytes->len != packet->fragment.offset ||
        bytes->len + packet->size > UDP_BYTES + PACKET_DATAGRAM_LIMIT)
        return false;
    g_byte_array_append(bytes, packet->data, packet->size);
    packet->data = bytes->data;
    packet->size = bytes->len;
    return packet->fragment.is_last && udp_parse(packet, FROM_GUEST);
}

/* Writing */

static uint16_t checksum(const uint8_t *bytes, size_t size, uint64_t sum)
{
    size_t at = 0;
    for (; at + 4 <= size; at += 4)
        sum += get_be32(bytes + at);
    for (; at < size; at++)
        sum += at % 2 ? bytes[at] : bytes[at] << 8;
    while (sum > UINT16_MAX)
        sum = (sum & UINT16_MAX) + (sum >> 16);
    return ~sum;
}

static uint8_t *ethernet_fill(uint8_t *frame, Direction direction, uint16_t type)
{
    memcpy(frame, macs[!direction], ETH_ALEN);
    memcpy(frame + ETH_ALEN, macs[direction], ETH_ALEN);
    put_be16(frame + 12, type);
    return frame + ETH_HLEN;
}

static void ip_fill(uint8_t *ip, Direction direction, uint32_t remote, uint8_t protocol,
                    size_t size, uint16_t id, uint16_t place)
{
    memset(ip, 0, IP_BYTES);
    ip[0] = IP_PLAIN_V4;
    put_be16(ip + 2, IP_BYTES + size);
    put_be16(ip + 4, id);
    put_be16(ip + 6, place);
    ip[8] = IPDEFTTL;
    ip[9] = protocol;
    put_be32(ip + 12, direction == FROM_GUEST ? GUEST_V4 : remote);
    put_be32(ip + 16, direction == FROM_GUEST ? remote : GUEST_V4);
    put_be16(ip + 10, checksum(ip, IP_BYTES, 0));
}

static void ip_write(const FrameSink *sink, Direction direction, uint32_t remote, uint8_t protocol,
                     const uint8_t *payload, size_t size)
{
    uint16_t id = size > IP_PAYLOAD_LIMIT ? g_random_int() : 0;
    for (size_t offset = 0; offset < size; offset += IP_PAYLOAD_LIMIT) {
        uint8_t frame[PACKET_FRAME_LIMIT];
        uint8_t *ip = ethernet_fill(frame, direction, ETHERTYPE_IP);
        size_t part = MIN(size - offset, IP_PAYLOAD_LIMIT);
        ip_fill(ip, direction, remote, protocol, part, id,
                offset / 8 | (offset + part < size ? IP_MF : 0));
        memcpy(ip + IP_BYTES, payload + offset, part);
        sink->write(frame, ETH_HLEN + IP_BYTES + part, sink->data);
    }
}

static void ports_fill(uint8_t *header, Direction direction, const Tuple *tuple)
{
    put_be16(header, direction == FROM_GUEST ? tuple->guest_port : tuple->port);
    put_be16(header + 2, direction == FROM_GUEST ? tuple->port : tuple->guest_port);
}

/* Fills in the ports and the checksum of a TCP or UDP packet, and sends it. */
static void transport_write(const FrameSink *sink, Direction direction, const Tuple *tuple,
                            uint8_t protocol, uint8_t *bytes, size_t size)
{
    ports_fill(bytes, direction, tuple);
    uint16_t sum = checksum(bytes, size, (uint64_t)GUEST_V4 + tuple->address + protocol + size);
    if (protocol == IPPROTO_TCP)
        put_be16(bytes + 16, sum);
    else
        put_be16(bytes + 6, sum ? sum : UINT16_MAX);
    ip_write(sink, direction, tuple->address, protocol, bytes, size);
}

void packet_write_arp(const FrameSink *sink, Direction direction, uint32_t address)
{
    uint8_t frame[ETH_ZLEN] = {0};
    uint8_t *arp = ethernet_fill(frame, direction, ETHERTYPE_ARP);
    memcpy(arp, arp_preamble, sizeof arp_preamble);
    put_be16(arp + 6, ARP_REPLY);
    memcpy(arp + 8, macs[direction], ETH_ALEN);
    put_be32(arp + 14, address);
    memcpy(arp + 18, macs[!direction], ETH_ALEN);
    put_be32(arp + 24, direction == FROM_GUEST ? GATEWAY_V4 : GUEST_V4);
    sink->write(frame, sizeof frame, sink->data);
}

void packet_write_tcp(const FrameSink *sink, Direction direction, const Packet *segment)
{
    uint8_t tcp[TCP_BYTES + TCPOLEN_MAXSEG + PACKET_SEGMENT_LIMIT];
    g_assert(segment->size <= PACKET_SEGMENT_LIMIT);
    memset(tcp, 0, TCP_BYTES);
    size_t header_size = TCP_BYTES;
    if (segment->tcp.flags & TH_SYN) {
        put_be32(tcp + TCP_BYTES,
                 TCPOPT_MAXSEG << 24 | TCPOLEN_MAXSEG << 16 | PACKET_SEGMENT_LIMIT);
        header_size += TCPOLEN_MAXSEG;
    }
    put_be32(tcp + 4, segment->tcp.sequence);
    put_be32(tcp + 8, segment->tcp.acknowledged);
    tcp[12] = header_size / sizeof(uint32_t) << 4;
    tcp[13] = segment->tcp.flags;
    put_be16(tcp + 14, segment->tcp.window);
    if (segment->size > 0)
        memcpy(tcp + header_size, segment->data, segment->size);
    transport_write(sink, direction, &segment->tuple, IPPROTO_TCP, tcp,
                    header_size + segment->size);
}

void packet_write_udp(const FrameSink *sink, const Tuple *tuple, const void *data, size_t size)
{
    g_assert(size <= PACKET_DATAGRAM_LIMIT);
    g_autofree uint8_t *udp = g_malloc0(UDP_BYTES + size);
    put_be16(udp + 4, UDP_BYTES + size);
    memcpy(udp + UDP_BYTES, data, size);
    transport_write(sink, TO_GUEST, tuple, IPPROTO_UDP, udp, UDP_BYTES + size);
}

void packet_write_echo_reply(const FrameSink *sink, const Tuple *tuple, const void *data,
                             size_t size)
{
    g_assert(size <= PACKET_DATAGRAM_LIMIT);
    size_t total = PACKET_ECHO_HEADER_BYTES + size;
    g_autofree uint8_t *icmp = g_malloc0(total);
    icmp[0] = ICMP_ECHOREPLY;
    put_be16(icmp + 4, tuple->guest_port);
    memcpy(icmp + PACKET_ECHO_HEADER_BYTES, data, size);
    put_be16(icmp + 2, checksum(icmp, total, 0));
    ip_write(sink, TO_GUEST, tuple->address, IPPROTO_ICMP, icmp, total);
}

static void reset_write(const FrameSink *sink, const Packet *segment)
{
    Packet reset = {.tuple = segment->tuple, .tcp.flags = TH_RST};
    if (segment->tcp.flags & TH_ACK) {
        reset.tcp.sequence = segment->tcp.acknowledged;
    } else {
        reset.tcp.flags |= TH_ACK;
        reset.tcp.acknowledged = packet_sequence_end(segment);
    }
    if (!(segment->tcp.flags & TH_RST))
        packet_write_tcp(sink, TO_GUEST, &reset);
}

void packet_write_refusal(const FrameSink *sink, const Packet *packet)
{
    if (packet->kind == PACKET_TCP) {
        reset_write(sink, packet);
        return;
    }
    /* The guest finds the socket by the quoted addresses, and the ports or the ping's id. */
    bool udp = packet->kind == PACKET_UDP;
    uint8_t icmp[ICMP_BYTES + QUOTED_BYTES] = {ICMP_DEST_UNREACH,
                                               udp ? ICMP_PORT_UNREACH : ICMP_PKT_FILTERED};
    uint8_t *quote = icmp + ICMP_BYTES;
    ip_fill(quote, FROM_GUEST, packet->tuple.address, udp ? IPPROTO_UDP : IPPROTO_ICMP,
            packet->size + (udp ? UDP_BYTES : PACKET_ECHO_HEADER_BYTES), 0, 0);
    uint8_t *header = quote + IP_BYTES;
    if (udp) {
        ports_fill(header, FROM_GUEST, &packet->tuple);
    } else {
        header[0] = ICMP_ECHO;
        put_be16(header + 4, packet->tuple.guest_port);
        memcpy(header + PACKET_ECHO_HEADER_BYTES, packet->data, PACKET_ECHO_SEQUENCE_BYTES);
    }
    put_be16(icmp + 2, checksum(icmp, sizeof icmp, 0));
    ip_write(sink, TO_GUEST, GATEWAY_V4, IPPROTO_ICMP, icmp, sizeof icmp);
}

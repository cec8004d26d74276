#!/usr/bin/perl
# The far end of a forward. Reads a connection to its end, says how many bytes came, and sends
# as many mebibytes back as the first byte asked for.
use strict;
use warnings;
use IO::Socket::INET;

my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 1) or die $@;
my $noise = pack 'N*', map { rand 2**32 } 1 .. 1 << 14;
exit if fork;

while (my $peer = $listener->accept) {
    my $count = sysread $peer, my $wanted, 1;
    while (my $size = sysread $peer, my $data, 1 << 18) { $count += $size }
    syswrite $peer, pack 'Q<', $count;
    syswrite $peer, $noise for 1 .. 16 * ord $wanted;
}

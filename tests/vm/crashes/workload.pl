# Runs in the guest, and keeps a ring of numbers twice: in its memory, and on the disk.
# A line with a number adds that, and is answered once it is flushed. "ask" gets both rings, with
# "bad" for a slot in which any byte is wrong, and "where" the disk's blocks that hold the slots.
use strict;
use warnings;
use IO::Socket::INET;

my ($port, $slots) = @ARGV;
my ($fdatasync, $fadvise, $dontneed, $fibmap) = (75, 221, 4, 1);
my ($path, $block_bytes, $copies) = ('/root/workload', 4096, 8);

sub block { sprintf('%08d', $_[0]) x ($block_bytes / 8) }
sub number { $_[0] =~ /^(\d{8})/ && $_[0] eq $1 x (length($_[0]) / 8) ? $1 + 0 : 'bad' }

my $is_new = !-e $path;
open my $file, $is_new ? '+>' : '+<', $path or die $!;

sub put {
    my ($slot, $data) = @_;
    sysseek $file, $slot * $block_bytes, 0;
    syswrite($file, $data) == length $data && syscall($fdatasync, fileno $file) == 0 or die $!;
}

sub read_disk {
    syscall $fadvise, fileno $file, 0, 0, $dontneed;
    sysseek $file, 0, 0;
    sysread $file, my $data, $slots * $block_bytes or die $!;
    return unpack "(a$block_bytes)*", $data;
}

sub locate {
    my $block = pack 'i', $_[0];
    ioctl $file, $fibmap, $block or die $!;
    return unpack 'i', $block;
}

put 0, block(0) x $slots if $is_new;
system 'sync';
my @memory = map { $_ x $copies } read_disk;

$SIG{PIPE} = 'IGNORE';
my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$port", Listen => 8) or die $@;
$| = 1;
print "ready\n";
while (my $peer = $listener->accept) {
    my $line = <$peer> // '';
    if ($line =~ /^(\d+)\n/) {
        $memory[$1 % $slots] = block($1) x $copies;
        put $1 % $slots, block $1;
        print $peer "flushed\n";
    } elsif ($line eq "where\n") {
        print $peer join(' ', map { locate $_ } 0 .. $slots - 1), "\n";
    } else {
        print $peer join(' ', map { number $_ } @memory, read_disk), "\n";
    }
}

# The container's end of the relay, for images with Perl; only modules of Debian's perl-base are used.
use strict;
use Socket qw(:DEFAULT IPPROTO_TCP TCP_NODELAY);
use Fcntl;

$SIG{CHLD} = $SIG{PIPE} = 'IGNORE';
$| = 1;
binmode STDIN;
binmode STDOUT;
my (%listeners, %sockets, %send_buffers, %reading, %closing);
my ($input, $last_id) = ('', 0);

sub send_frame { my ($verb, $id, $data) = @_; print "$verb $id " . length($data) . "\n$data" }
sub close_connection { my $id = shift; delete $_->{$id} for \%sockets, \%send_buffers, \%reading, \%closing }

for my $port (@ARGV) {
    socket($listeners{$port}, PF_INET, SOCK_STREAM, 0) or die $!;
    bind($listeners{$port}, sockaddr_in($port, INADDR_LOOPBACK)) && listen($listeners{$port}, 128) or die $!;
}
send_frame('done', 0, '');

while (1) {
    my ($readable, $writable) = ('', '');
    vec($readable, fileno $_, 1) = 1 for \*STDIN, values %listeners, @sockets{keys %reading};
    vec($writable, fileno $sockets{$_}, 1) = 1 for grep { length $send_buffers{$_} } keys %sockets;
    select($readable, $writable, undef, undef) > 0 or next;

    for my $id (keys %sockets) {
        my $socket = $sockets{$id};
        if (vec $writable, fileno $socket, 1) {
            substr($send_buffers{$id}, 0, syswrite($socket, $send_buffers{$id}) // length $send_buffers{$id}) = '';
        }
        if (vec $readable, fileno $socket, 1) {
            my $data;
            if (sysread $socket, $data, 65536) { send_frame('data', $id, $data) }
            else { delete $reading{$id}; send_frame('end', $id, '') }
        }
    }
    for my $port (grep { vec $readable, fileno $listeners{$_}, 1 } keys %listeners) {
        accept(my $socket, $listeners{$port}) or next;
        fcntl($socket, F_SETFL, O_NONBLOCK);
        setsockopt($socket, IPPROTO_TCP, TCP_NODELAY, 1);
        $last_id++;
        ($sockets{$last_id}, $send_buffers{$last_id}, $reading{$last_id}) = ($socket, '', 1);
        send_frame('open', $last_id, $port);
    }
    if (vec $readable, 0, 1) {
        sysread(STDIN, $input, 65536, length $input) or exit;
        while ($input =~ /\A((\w+) (\d+) (\d+)\n)/ && length $input >= length($1) + $4) {
            my ($header_size, $verb, $id, $size) = (length $1, $2, $3, $4);
            my $data = substr(substr($input, 0, $header_size + $size, ''), $header_size);
            if ($verb eq 'data') { $send_buffers{$id} .= $data if $sockets{$id} }
            elsif ($verb eq 'end') { $closing{$id} = 1 }
            else { kill 9, -1 if $verb eq 'kill'; send_frame('done', 0, '') }
        }
    }
    close_connection($_) for grep { !length $send_buffers{$_} } keys %closing;
}

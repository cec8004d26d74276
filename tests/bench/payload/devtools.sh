#!/bin/bash
# Sends one DevTools command to the tab named in /run/bench-tab, and prints the start of the answer.
# It starts no other program, since each costs an emulated guest dearly.
set -eu
export LC_ALL=C

read -r tab </run/bench-tab
exec 3<>/dev/tcp/127.0.0.1/9222
printf -v handshake '%s\r\n' "GET /devtools/page/$tab HTTP/1.1" 'Host: 127.0.0.1' \
    'Connection: Upgrade' 'Upgrade: websocket' 'Sec-WebSocket-Version: 13' \
    'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==' ''
printf %s "$handshake" >&3
while read -r line <&3 && [[ $line != $'\r' ]]; do :; done

# One text frame, short enough for a length of 7 bits, under a mask of zeros.
((${#1} < 126))
printf -v length '\\x%x' $((0x80 + ${#1}))
printf '\x81%b\0\0\0\0%s' "$length" "$1" >&3
read -r -d '{' _ <&3
read -r -d '}' answer <&3
echo "$answer"

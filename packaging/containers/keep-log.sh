#!/bin/bash
# keep-log.sh FILE COMMAND...
# Becomes COMMAND, and copies its output to FILE for the exporter. FILE is rotated once, to FILE.1.
# It needs only what Ollama's image has, and a full disk costs the copy and never the server.
file=$1
shift

copy() {
    local line size LC_ALL=C limit=${KEEP_LOG_BYTES:-33554432}
    trap '' INT TERM # end with the server's last line
    : >>"$file"
    size=$(stat -c %s "$file")
    while IFS= read -r line || [ -n "$line" ]; do
        if ((size > limit)); then
            mv -f "$file" "$file.1"
            size=0
        fi
        printf '%s\n' "$line" 2>/dev/null >>"$file"
        printf '%s\n' "$line"
        ((size += ${#line} + 1))
    done
}

exec "$@" > >(copy) 2>&1

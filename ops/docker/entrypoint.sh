#!/bin/sh
# Makes the home if it is new, invites or joins if asked to, and becomes the node.
#
#   NODE_NAME, NODE_LISTEN, NODE_ADVERTISE, NODE_HTTP   as the flags of `meshnode init`
#   NODE_ALLOW_PLAIN_HTTP=yes                           likewise
#   NODE_INVITE_TO=FILE, NODE_PEERS=N                   write an invite there until N peers have joined
#   NODE_JOIN_FROM=FILE                                 join with the invite there, if it has no peers
#   NODE_JOIN_TRIES=N                                   a second apart; 60 by default
set -eu
umask 077
trap 'exit 143' TERM

fail() {
    echo "error: $1" >&2
    exit 1
}

check_count() {
    case $2 in
    "" | 0* | *[!0-9]* | ?????*) fail "$1 should be a number from 1 to 9999." ;;
    esac
}

# Adds up the named lists of `meshnode peer list`.
count_listed() {
    listed=$(meshnode peer list --json) || fail "The peers cannot be listed."
    printf '%s' "$listed" | python -c '
import json, sys
listed = json.load(sys.stdin)
print(sum(len(listed[name]) for name in sys.argv[1:]))' "$@"
}

init() {
    [ -z "${NODE_NAME:-}" ] || set -- "$@" --name "$NODE_NAME"
    [ -z "${NODE_LISTEN:-}" ] || set -- "$@" --listen "$NODE_LISTEN"
    [ -z "${NODE_ADVERTISE:-}" ] || set -- "$@" --advertise "$NODE_ADVERTISE"
    [ -z "${NODE_HTTP:-}" ] || set -- "$@" --http "$NODE_HTTP"
    [ "${NODE_ALLOW_PLAIN_HTTP:-}" != yes ] || set -- "$@" --allow-plain-http
    meshnode init "$@"
}

# Former peers count: a revoked node can still read the file, and would come back with a new key.
invite() {
    peers=$(count_listed peers former)
    if [ "$peers" -ge "$NODE_PEERS" ]; then
        rm -f "$NODE_INVITE_TO"
        return
    fi
    meshnode peer invite --uses "$((NODE_PEERS - peers))" --ttl 1h >"$NODE_INVITE_TO.draft"
    mv "$NODE_INVITE_TO.draft" "$NODE_INVITE_TO"
}

join() {
    peers=$(count_listed peers)
    [ "$peers" -eq 0 ] || return 0
    until [ -s "$NODE_JOIN_FROM" ] && meshnode join - <"$NODE_JOIN_FROM"; do
        tries=$((tries - 1))
        [ "$tries" -gt 0 ] ||
            fail "No invite in $NODE_JOIN_FROM has worked. Put a new one there: meshnode peer invite"
        sleep 1
    done
}

[ -n "${MESHNODE_HOME:-}" ] || fail "Set MESHNODE_HOME to the node's folder."
[ -z "${NODE_INVITE_TO:-}" ] || check_count NODE_PEERS "${NODE_PEERS:-}"
tries=${NODE_JOIN_TRIES:-60}
check_count NODE_JOIN_TRIES "$tries"

[ -e "$MESHNODE_HOME/node.key" ] || init
[ -z "${NODE_JOIN_FROM:-}" ] || join
[ -z "${NODE_INVITE_TO:-}" ] || invite
exec meshnode serve

#!/usr/bin/env bash
# Installs a wheel on each host, one at a time, once cloud-init has finished there.
#
#   terraform output -json | ./upload.sh WHEEL [EXTRAS]
#
# A host's SSH key is accepted the first time that it is seen, and must not change after that.
set -euo pipefail

fail() {
    echo "error: $1" >&2
    exit 1
}

on() {
    ssh -o BatchMode=yes -o StrictHostKeyChecking=accept-new -o ConnectTimeout=10 -- "$@"
}

wait_for() {
    local status=0 deadline=$((SECONDS + 300))
    until on "$1" true </dev/null; do
        ((SECONDS < deadline)) || fail "$1 takes no SSH. Check ssh_ranges and ssh_keys."
        sleep 5
    done
    on "$1" cloud-init status --wait </dev/null || status=$?
    # 2 means that it finished, with warnings.
    ((status == 0 || status == 2)) ||
        fail "cloud-init failed on $1. See /var/log/cloud-init-output.log there."
}

wheel=${1:-}
extras=${2:-}
name=${wheel##*/}
[[ $# -le 2 && -f $wheel && $name =~ ^meshnode-[A-Za-z0-9_.+-]+\.whl$ && $extras =~ ^[a-z0-9,]*$ ]] ||
    fail "Usage: terraform output -json | upload.sh WHEEL [EXTRAS]. To make a wheel: pip wheel --no-deps ."
hosts=$(jq --exit-status --raw-output '.inventory.value.hosts[] | "\(.user)@\(.ssh_host)"') ||
    fail "Standard input lists no hosts. Give it the output of: terraform output -json"

for host in $hosts; do
    wait_for "$host"
    on "$host" "cat >/root/$name && meshnode-install '/root/$name${extras:+[$extras]}'" <"$wheel"
    echo "$host has $name"
done

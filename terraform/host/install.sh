#!/bin/sh
# Installs or upgrades meshnode on this host. In a lasting mesh it then starts or restarts the node.
set -eu
umask 022

fail() {
    echo "error: $1" >&2
    exit 1
}

[ $# -eq 1 ] || fail "Usage: meshnode-install WHEEL|URL"
case $1 in
*://* | /*.whl | /*.whl\[*\]) ;;
*) fail "Give a URL, or the full path of a wheel. meshnode is in no package index." ;;
esac

# shellcheck source=/dev/null
. /etc/default/meshnode-install
home=/var/lib/meshnode

python3 -m venv /opt/meshnode
/opt/meshnode/bin/pip install --quiet -- "$1"
# Two commits can have one version number, and pip would keep the older.
/opt/meshnode/bin/pip install --quiet --force-reinstall --no-deps -- "$1"
ln -sf /opt/meshnode/bin/meshnode /usr/local/bin/meshnode
systemd-sysusers meshnode.conf

# The gate runs nodes of its own, on the same port.
[ "${PURPOSE:?}" = mesh ] || exit 0

if [ ! -e $home/node.key ]; then
    address=$(ip -oneline -4 address show to "${VPC_RANGE:?}" | sed -n '1s|.* inet \([0-9.]*\).*|\1|p')
    [ -n "$address" ] || fail "This host has no address in the VPC, $VPC_RANGE."
    install -d -o meshnode -g meshnode -m 0700 $home
    cd /
    setpriv --reuid meshnode --regid meshnode --init-groups \
        /opt/meshnode/bin/meshnode --home $home init --listen "$address:9077"
fi
systemctl enable meshnode.service
systemctl restart meshnode.service

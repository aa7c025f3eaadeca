#!/bin/sh
# Boots systemd on a scratch root. It runs as the first process of new namespaces, and so changes
# nothing outside them. The arguments are the root's folder, then pairs of a folder to show
# read-only and where.
set -eu
root=$1
shift
mount -t tmpfs -o mode=755 tmpfs "$root"
cd "$root"
mkdir -p dev/shm etc/systemd/system home old opt proc root run sys tmp usr var/cache var/lib var/tmp
chmod 1777 tmp var/tmp dev/shm

show() {
    mkdir -p "./$2"
    mount --bind -o ro "$1" "./$2"
}

show /usr /usr
show /etc/alternatives /etc/alternatives
while [ $# -gt 0 ]; do
    show "$1" "$2"
    shift 2
done
for name in bin sbin lib lib64; do
    ln -s usr/$name $name
done
# None of the real host's units may start.
for folder in usr/local usr/lib/systemd/system usr/lib/systemd/*-generators; do
    mount -t tmpfs -o mode=755 tmpfs "$folder"
done
mkdir usr/local/bin usr/local/sbin
for name in null zero full random urandom tty; do
    cp -a /dev/$name dev/
done
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
mount --rbind dev dev
mount -t tmpfs -o mode=755 tmpfs run
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup

cp -L /etc/os-release /etc/ld.so.cache etc/
echo 'root:x:0:0::/root:/bin/sh' >etc/passwd
echo 'root:x:0:' >etc/group
echo '127.0.0.1 localhost' >etc/hosts
for name in default sysinit basic multi-user timers shutdown network-online; do
    printf '[Unit]\nDefaultDependencies=no\n' >usr/lib/systemd/system/$name.target
done
hostname scratch
ip link set lo up

pivot_root . old
umount --lazy /old
mount --make-rshared /
exec env -i container=test /usr/bin/setpriv --bounding-set -sys_boot,-sys_module,-sys_rawio,-sys_time \
    /usr/lib/systemd/systemd --log-target=null

#!/bin/sh
# two_hosts.sh openmpi|mpich PROGRAM [ARGUMENT]...
#
# Runs a rank on each of two hosts, which are network namespaces with one link between them and no other. The caller
# has made the first, with its own mounts and host name, so nothing outlasts this script. It ends by printing the
# bytes that the first host has received.
set -eu
PATH=$PATH:/usr/sbin:/sbin

# The launcher also calls this script in place of ssh, with its own options and then the host and a command.
if [ -n "${TWO_HOSTS_ARE_UP-}" ]; then
  while [ "$1" != 192.0.2.2 ]; do shift; done
  shift
  exec ip netns exec second unshare --uts sh -c "hostname second; $*"
fi

hostname first
mount -t tmpfs none /run
ip netns add second
ip link add wire type veth peer name wire netns second
ip address add 192.0.2.1/24 dev wire
ip -netns second address add 192.0.2.2/24 dev wire
for link in lo wire; do
  ip link set "$link" up
  ip -netns second link set "$link" up
done
# MPICH finds its devices there, and only those that are up.
mount -t sysfs none /sys
until ip link show wire | grep -q 'state UP' && ip -netns second link show wire | grep -q 'state UP'; do sleep 0.1; done

export TWO_HOSTS_ARE_UP=1
mpi=$1
shift
if [ "$mpi" = mpich ]; then
  mpirun.mpich -hosts 192.0.2.1,192.0.2.2 -launcher ssh -launcher-exec "$0" -localhost 192.0.2.1 \
    -genv UCX_TLS self,tcp -genv UCX_NET_DEVICES wire -n 2 "$@"
else
  mpirun.openmpi --allow-run-as-root --host 192.0.2.1,192.0.2.2 --mca plm_rsh_agent "$0" \
    --mca oob_tcp_if_include wire --mca pml ob1 --mca btl self,tcp --bind-to none -n 2 "$@"
fi
sed -n 's/^ *wire: *\([0-9]*\).*/received=\1/p' /proc/net/dev

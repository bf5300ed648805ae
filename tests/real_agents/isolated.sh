#!/bin/sh
# Runs a command in a new network namespace, which has only loopback.
# The command also gets a process namespace, so the kernel ends whatever it leaves running, even a detached process.
set -eu
[ "$(id -u)" = 0 ] && user= || user=--map-root-user
PATH="$PATH:/usr/sbin:/sbin"
# The shell stays as the namespace's first process, because that one must collect the orphans that exit.
exec unshare $user --net --pid --mount-proc --kill-child sh -c 'ip link set lo up && "$@"; exit $?' sh "$@"

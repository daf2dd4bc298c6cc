#!/usr/bin/env bash
# Sourced by the scripts beside it.

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Prints the comment at the top of the running script.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
    exit 2
}

# wait_until SECONDS COMMAND...
wait_until() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS <= deadline)) || return 1
        sleep 0.2
    done
}

# Prints a process's start time, which tells it from a later one with the same id. Fails for a
# zombie too: in a container nobody may reap an orphan.
started_at() {
    local stat fields
    read -r stat 2>/dev/null <"/proc/$1/stat" || return 1
    read -ra fields <<<"${stat##*) }"
    [[ ${fields[0]} != Z ]] && echo "${fields[19]}"
}

# Prints the processor time of the children that a process has waited for.
children_cpu_s() {
    awk -v hz="$(getconf CLK_TCK)" '{sub(/.*\) /, ""); printf "%.1f", ($14 + $15) / hz}' "/proc/$1/stat"
}

remember_process() {
    echo "$1 $(started_at "$1")" >"$2"
}

# Prints the id of the process remembered in a file, if it still runs.
running() {
    local pid start
    [[ -f $1 ]] && read -r pid start <"$1" || return 1
    [[ -n $start && $(started_at "$pid") == "$start" ]] && echo "$pid"
}

gone() {
    ! running "$1" >/dev/null
}

# Whether any of the ports has a listener. It reads the kernel's table instead of connecting,
# because a port may be someone else's.
listening() {
    local ports
    printf -v ports '%04X|' "$@"
    grep -qsE "^ *[0-9]+: [0-9A-F]+:(${ports%|}) [0-9A-F:]+ 0A " /proc/net/tcp /proc/net/tcp6
}

# A broker owns a block of ports: epmd, three for each node, the management plugin's, and
# rabbitmqctl's.
PORT_BLOCK=50
amqp_port() { echo $(($1 + $2 * 3)); }
tls_port() { echo $(($1 + $2 * 3 + 1)); }
distribution_port() { echo $(($1 + $2 * 3 + 2)); }
http_port() { echo $(($1 + 11 + $2)); }
https_port() { echo $(($1 + 14 + $2)); }
ctl_ports() { echo "$(($1 + 20)) $(($1 + PORT_BLOCK - 1))"; }

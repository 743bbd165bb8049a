# shellcheck shell=bash
# The node's own cgroups, mounts and network, which keep it from changing the machine.

cgroup_v2() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

# Under v2 only the root may hand controllers to a child while it holds processes, so the node's
# cgroup goes there. Under v1 it stays inside the caller's limits, once in each hierarchy.
node_cgroups() {
  if cgroup_v2; then
    echo /sys/fs/cgroup/hangar-node
    return
  fi
  while IFS=: read -r _ name path; do
    [ -z "$name" ] || echo "/sys/fs/cgroup/${name#name=}${path%/}/hangar-node"
  done </proc/self/cgroup
}

join_cgroups() {
  # systemd hands down only the controllers that one of its own units needs.
  if cgroup_v2; then echo "+cpu +cpuset +memory +pids" >/sys/fs/cgroup/cgroup.subtree_control; fi
  while read -r dir; do
    mkdir -p "$dir"
    if [[ $dir == */cpuset/* ]]; then
      for file in cpuset.cpus cpuset.mems; do cat "$dir/../$file" >"$dir/$file"; done
    fi
    echo $BASHPID >"$dir/cgroup.procs"
  done <"$STATE/cgroups"
}

cgroup_empty() { ! grep -rqs . "$1" --include=cgroup.procs; }

remove_cgroups() {
  while read -r dir; do
    [ -d "$dir" ] || continue
    await 60 "the node's processes to end" cgroup_empty "$dir"
    await 10 "$dir to be released" find "$dir" -depth -type d -exec rmdir {} +
  done <"$STATE/cgroups"
}

mount_cgroups() {
  local v2=false
  if cgroup_v2; then v2=true; fi
  umount -R /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  if $v2; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
    sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ name _; do
    case $name in '' | name=*) continue ;; esac
    mkdir "/sys/fs/cgroup/$name"
    mount -t cgroup -o "$name" cgroup "/sys/fs/cgroup/$name"
    if [ -e "/sys/fs/cgroup/$name/cpu.shares" ]; then group_daemons "/sys/fs/cgroup/$name/init"; fi
  done </proc/self/cgroup
}

# Kubernetes's own daemons share one CPU weight, as they do under systemd. Otherwise each of their threads would weigh
# as much as a core's worth of pods, and starting many pods at once would stall Hangar's services for seconds.
group_daemons() {
  mkdir "$1"
  echo $((2048 * $(nproc))) >"$1/cpu.shares"
  echo 1 >"$1/cgroup.procs"
}

private_mounts() {
  mount --make-rshared /
  for dir in /run /var/log; do mount -t tmpfs tmpfs $dir; done
  # The kubelet and the network plugins insist on these two paths.
  for dir in kubelet cni; do
    mkdir -p "/var/lib/$dir" "$STATE/lib/$dir"
    mount --bind "$STATE/lib/$dir" "/var/lib/$dir"
  done
  mount_cgroups
  # The kubelet insists on these machine-wide values. It gets copies; the machine keeps its own.
  local copy
  for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    copy=$(mktemp -p /run)
    echo "${pair#*=}" >"$copy"
    [ ! -e "/proc/sys/${pair%=*}" ] || mount --bind "$copy" "/proc/sys/${pair%=*}"
  done
}

private_network() {
  hostname node
  # The enforcer's rules are for IPv4, so pods get no link-local way round them.
  [ ! -d /proc/sys/net/ipv6 ] || echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
  echo 1 >/proc/sys/net/ipv4/ip_forward
  ip link set lo up
  ip link add node0 type bridge
  ip addr add "$NODE_IP/32" dev node0
  ip addr add "$OUTSIDE_IP/32" dev node0
  ip link set node0 up
  ip route add "$SERVICE_CIDR" dev node0 src "$NODE_IP"
  # kube-proxy refuses a node port that has no ready pod only after the kernel has recorded the connection as not
  # translated. For two minutes, a new connection from the same source port would then be refused too. This rule
  # refuses the first one before it is recorded.
  nft -f - <<RULES
table ip node {
  chain output {
    type filter hook output priority filter
    ip daddr $NODE_IP tcp dport 30000-32767 reject with tcp reset
  }
}
RULES
}

# shellcheck shell=bash
# Configures and starts Kubernetes itself. Runs inside the node, in its state folder.

write_credentials() (
  umask 077
  token=$(openssl rand -hex 16)
  openssl genrsa -out sa.key 2048 2>/dev/null
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<YAML
apiVersion: v1
kind: Config
clusters: [{name: node, cluster: {server: "https://$NODE_IP:6443", certificate-authority: $STATE/certs/apiserver.crt}}]
users: [{name: admin, user: {token: $token}}]
contexts: [{name: node, context: {cluster: node, user: admin, namespace: hangar-sandboxes}}]
current-context: node
YAML
)

write_config() {
  mkdir cni
  cp "$DEBIAN"/usr/lib/cni/{ptp,host-local,loopback} bin/
  install "$PROGRAMS/debug/policy-enforcer" bin/
  cat >cni/10-pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "$POD_CIDR", "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "policy-enforcer"}]}
JSON
  cat >containerd.toml <<TOML
version = 2
root = "$STATE/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:stack"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = { bin_dir = "$STATE/bin", conf_dir = "$STATE/cni" }
TOML
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
volumePluginDir: $STATE/volume-plugins
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
maxPods: 250
volumeStatsAggPeriod: 10s
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
  cat >Corefile <<CONF
.:53 {
  bind $NODE_IP
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $STATE/kubeconfig node
  }
}
CONF
}

spawn() { "$@" >"logs/$1.log" 2>&1 & }

start_cluster() {
  write_credentials
  write_config
  spawn etcd --data-dir /run/etcd
  spawn containerd -c containerd.toml
  spawn kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs \
    --advertise-address "$NODE_IP" --service-cluster-ip-range "$SERVICE_CIDR" \
    --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-key-file sa.key --service-account-signing-key-file sa.key \
    --service-account-issuer https://kubernetes.default.svc \
    --feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true \
    --kubelet-preferred-address-types InternalIP
  await 120 "the API server" kubectl get --raw /readyz
  spawn kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file sa.key --root-ca-file certs/apiserver.crt \
    --flex-volume-plugin-dir "$STATE/volume-plugins"
  spawn kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  spawn kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$NODE_IP"
  spawn kube-proxy --kubeconfig kubeconfig --proxy-mode nftables --cluster-cidr "$POD_CIDR" \
    --conntrack-max-per-core 0 --oom-score-adj 0
  spawn coredns -conf Corefile
  spawn policy-enforcer watch
  await 120 "the node" kubectl wait --for=condition=Ready node/node --timeout=1s
  await 60 "the controllers" kubectl --namespace default get serviceaccount default
}

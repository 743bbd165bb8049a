# These comments become docs/reference/values.md, by `make crds`.

image:
  # Required: where `make images` pushed, such as `registry.example.com/hangar`.
  registry: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # For Hangar's own pods and for sandboxes.
  pullPolicy: IfNotPresent
  # Names of Secrets, which must exist in the release's namespace and in the sandbox namespace.
  pullSecrets: []

# An upgrade applies only what changed here, so it undoes nothing that an admin did. Removing someone ends their
# sign-ins, tokens and sessions.
roster:
  # Email addresses of the first admins.
  admins: []
  # Email addresses of anyone else to admit.
  members: []

# Forge credentials by name, such as `acme: {urlPrefix: "https://github.com/acme/", secretName: forge-token}`.
# A Repository names one. Secrets are in the release's namespace, and are read on use.
# - `urlPrefix`: the only URLs that it is sent to.
# - `secretName`, `secretKey` (`token`): the token, or a GitHub App's private key.
# - `username` (`x-access-token`): what git sends with it.
# - `githubApp`: `{appId: 123456}`, for an app.
# - `apiUrl`: the forge's API, where that does not follow from the address.
# - `webhookSecretName`, `webhookSecretKey` (`secret`): turns on `/api/webhooks/NAME`.
# - `direct`: if true, sandboxes get it, and only Repositories in direct mode may name it.
credentials: {}

model:
  # The model API, or your own gateway in front of it. Any path is kept.
  url: https://api.anthropic.com
  # A Secret in the release's namespace with the API key.
  secretName: ""
  # The key's name in that Secret.
  secretKey: key
  # The header that carries the key, and after a colon any word that goes before it: `Authorization: Bearer`.
  authHeader: x-api-key
  # In US dollars. A day is one in UTC. Set one to null for no limit. A Repository's `budget` outranks the first and last.
  budgets:
    # One turn, or one job.
    perDispatch: 50
    # All that one person asks for.
    perPersonPerDay: 300
    # All work on one repository, that with no person too.
    perRepositoryPerDay: 1000
  # US dollars for a million tokens, by the model's name less its date. Check them against what you pay. `cacheRead`
  # defaults to 0.1 times `input`, and `cacheWrite` to 1.25 times. A request in fast mode is priced as `NAME:fast`.
  prices:
    # Any model that is not listed.
    unknown: {input: 15, output: 75}
    "unknown:fast": {input: 30, output: 150}
    claude-fable-5: {input: 10, output: 50}
    claude-fable-5-1: {input: 10, output: 50, cacheRead: 0.25}
    claude-haiku-4-5: {input: 1, output: 5}
    claude-opus-4-5: {input: 5, output: 25}
    claude-opus-4-6: {input: 5, output: 25}
    claude-opus-4-7: {input: 5, output: 25}
    claude-opus-4-8: {input: 5, output: 25}
    claude-opus-5: {input: 5, output: 25}
    claude-opus-5-5: {input: 4, output: 20, cacheRead: 0.2}
    claude-opus-5-6: {input: 4, output: 20, cacheRead: 0.2}
    claude-sonnet-4-5: {input: 3, output: 15}
    claude-sonnet-4-6: {input: 3, output: 15}
    claude-sonnet-5: {input: 2, output: 10}
    claude-sonnet-5-5: {input: 2, output: 10, cacheRead: 0.1}

sandbox:
  # Holds the Repositories, SandboxClasses, Sessions, Dispatches and sandbox pods, and nothing else.
  # All of its traffic is denied by default.
  namespace: hangar-sandboxes
  # If you make it yourself, label it `pod-security.kubernetes.io/enforce: restricted`.
  createNamespace: true
  # From a pod's creation to the end of its clone.
  startTimeout: 15m
  # Sandboxes at once. Work beyond these waits in order. Warm sandboxes fill only the room that is left.
  limits:
    # For everyone together.
    perInstall: 100
    # All work with no person counts as one person's.
    perPerson: 20
  # On a cluster that ignores NetworkPolicy, no agent runs unless this is true.
  runAgentsWithoutNetworkIsolation: false
  # On every sandbox pod. These keep a node autoscaler from ending a turn.
  podAnnotations:
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    karpenter.sh/do-not-disrupt: "true"
  # What a SandboxClass leaves out: any field of its spec but `warm`. The image defaults to hangar-companion.
  defaults:
    dispatchTimeout: 60m
    setupTimeout: 10m
    idleTimeout: 30m
    resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 4Gi}}

# How Kubernetes users relate to people. A user may name only themselves in `spec.person`, unless RBAC
# lets them `impersonate` the resource `people` in the group hangar.dev.
kubernetesUsers:
  # RBAC subjects who may create Sessions and Dispatches, and so run code in a sandbox.
  subjects: []
  # A user's name, less this prefix, is taken for their email address.
  namePrefix: ""
  # User names that are not addresses, each with the person it stands for.
  people: {}

database:
  # A Secret with `migrate-url`, `app-url`, `gateway-url`, `operator-url` and `retention-url`, for a Postgres of your own.
  # With none, the chart runs one.
  existingSecret: ""
  # For a Postgres of your own, unless a URL has its own `sslmode`.
  sslMode: verify-full
  # A ConfigMap whose `ca.crt` has signed that Postgres's certificate.
  caConfigMap: ""
  # One pod, with no backups of its own and no TLS.
  bundled:
    image: postgres:17-bookworm
    storage: 10Gi
    # Defaults to the cluster's default class.
    storageClassName: ""
    resources: {requests: {cpu: 100m, memory: 256Mi}}

server:
  # Each of the three services gets a disruption budget once it has more than one.
  replicas: 1
  # Where people reach it, such as `https://hangar.example.com`. Sign-in, the two routes below, and links from resources
  # and pull requests need it.
  publicUrl: ""
  # An Ingress for the host of `publicUrl`.
  ingress:
    enabled: false
    className: ""
    annotations: {}
    # Its certificate. With none, the controller's default applies.
    tlsSecretName: ""
  # A Gateway API route for the host of `publicUrl`.
  httpRoute:
    # Turns it on. Name a listener that has TLS: `[{name: public, namespace: gateways, sectionName: https}]`.
    parentRefs: []
    annotations: {}
  # OpenID Connect. Register the client with the redirect URI `PUBLIC-URL/auth/callback`.
  oidc:
    issuer: ""
    clientId: ""
    # A Secret in the release's namespace with the client's secret. A public client has none.
    secretName: ""
    secretKey: client-secret
    # Besides openid. Many providers also need `groups` before they tell of any.
    scopes: [email, profile]
    groupsClaim: groups
    # People in these groups are admitted when they sign in.
    groups:
      admins: []
      members: []
    # Only for a provider that never sends `email_verified`, and lets no one choose their own address.
    assumeEmailVerified: false
    # A ConfigMap whose `ca.crt` the server trusts besides the public authorities.
    caConfigMap: ""
  # For each person, across all replicas.
  rateLimits:
    messagesPerMinute: 300
    dispatchesPerMinute: 60
    signInsPerMinute: 120
  # Set to `anyone-can-sign-in-as-anyone` for a sign-in with no password, behind something that already
  # authenticates. The web port then listens on the pod's loopback, for `kubectl port-forward`.
  trustedLogin: ""
  # Opens that port to the network too.
  trustedLoginBeyondLoopback: false
  # For the web port.
  service:
    type: ClusterIP
    nodePort: null
  resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 512Mi}}

gateway:
  replicas: 1
  tls:
    # Turns on TLS between sandboxes and the gateway. The Secret has `tls.crt`, `tls.key` and `ca.crt`, for the name
    # `RELEASE-gateway.NAMESPACE.svc`, where a release without `hangar` in its name gets `-hangar` added.
    secretName: ""
  # A ConfigMap whose `ca.crt` the gateway trusts besides the public authorities.
  caConfigMap: ""
  # An outbound HTTP proxy for the forge, the model API and allowed hosts.
  proxy:
    url: ""
    # The hosts that bypass it, with commas between them.
    noProxy: ""
  # Where a SandboxClass's `allowHosts` may resolve to. Private, loopback and link-local addresses are refused.
  egress:
    # Private networks to allow, such as a package mirror's.
    allowNetworks: []
    # Public ones to refuse. Name your pods', Services' and nodes' ranges here if they are not private.
    denyNetworks: []
    # Open at once, at each gateway replica.
    maxConnectionsPerSandbox: 256
  # For one push, and for one LFS object.
  maxPushMiB: 2048
  # A push that unpacks to more is too large to scan for secrets.
  maxScanMiB: 2048
  # So is one whose scan takes longer.
  maxScanSeconds: 120
  # Git and model requests at once, at each replica.
  maxRequestsPerSandbox: 64
  # How long the forge may take to apply a push whose report was lost.
  settleAfterSeconds: 600
  resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 1Gi}}

operator:
  # One leads, and the others stand by.
  replicas: 1
  # For the Dispatch resources that mirror the web. Their history stays in Postgres.
  keepFinishedDispatches: 24h
  resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 512Mi}}

# For all of Hangar's own pods, and not for sandboxes.
pods:
  # On the three services' pods.
  annotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# Each service admits only its own traffic. These narrow that further, in the form of a NetworkPolicy.
networkPolicy:
  # Peers that may reach the web port, such as your ingress controller. With none, any.
  webFrom: []
  # Peers that may reach the metrics. With none, any.
  metricsFrom: []
  # Egress rules. A service that has some may reach only those, DNS and the bundled Postgres.
  egress:
    # It needs the identity provider.
    server: []
    # It needs the forges, the model API and allowed hosts.
    gateway: []
    # It needs the Kubernetes API.
    operator: []

monitoring:
  # A ServiceMonitor, for the Prometheus Operator.
  serviceMonitor: false
  # A PrometheusRule.
  alerts: false
  # On both, so that your Prometheus selects them.
  labels: {}
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false

# A CronJob removes what is older than this, for good. Zero keeps for ever.
retention:
  # Also each dispatch's prompt, brief and reply.
  messageDays: 0
  consoleDays: 0
  schedule: "17 3 * * *"

crds:
  # Turn this off for a second install in one cluster.
  install: true

# A filter such as `debug` or `info,kube=warn`.
logLevel: info

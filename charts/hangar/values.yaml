image:
  # Required: where `make images` pushed, such as registry.example.com/hangar.
  registry: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, which must exist in the release's namespace and in the sandbox namespace.
  pullSecrets: []

# Email addresses: the first admins, and anyone else to admit. An upgrade applies only what changed here, so
# it undoes nothing that an admin did. Removing someone ends their sign-ins, tokens and sessions.
roster:
  admins: []
  members: []

# Forge credentials by name. A Repository names one, and its URL must lie under the prefix.
# Secrets are in the release's namespace, and are read on use.
credentials: {}
#  acme:
#    urlPrefix: https://git.example.com/acme/
#    secretName: forge-token
#    secretKey: token            # the default
#    username: x-access-token    # the default
#    apiUrl: https://git.example.com/api/v1     # only where it does not follow from the address
#    webhookSecretName: forge-webhook           # turns on PUBLIC-URL/api/webhooks/acme
#    webhookSecretKey: secret    # the default
#    direct: false               # if true, sandboxes get it, and only Repositories in direct mode may name it
#  github:
#    urlPrefix: https://github.com/acme/
#    secretName: github-app      # holds the app's private key
#    secretKey: private-key.pem
#    githubApp: {appId: 123456}  # add apiUrl where it is not api.github.com or HOST/api/v3

model:
  url: https://api.anthropic.com
  # A Secret in the release's namespace with the API key.
  secretName: ""
  secretKey: key

sandbox:
  # Holds the Repositories, SandboxClasses, Sessions, Dispatches and sandbox pods, and nothing else.
  # All of its traffic is denied by default.
  namespace: hangar-sandboxes
  createNamespace: true
  # From a pod's creation to the end of its clone.
  startTimeout: 15m
  # Sandboxes at once. Work beyond these waits in order. Warm sandboxes fill only the room that is left.
  limits:
    perInstall: 100
    # All work with no person counts as one person's.
    perPerson: 20
  # On a cluster that ignores NetworkPolicy, no agent runs unless this is true.
  runAgentsWithoutNetworkIsolation: false
  # What a SandboxClass leaves out, in the form of its spec. The image defaults to hangar-companion.
  defaults:
    dispatchTimeout: 60m
    setupTimeout: 10m
    idleTimeout: 30m
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 4Gi}

# How Kubernetes users relate to people. A user may name only themselves in spec.person, unless RBAC
# lets them `impersonate` the resource `people` in the group hangar.dev.
kubernetesUsers:
  # RBAC subjects who may create Sessions and Dispatches, and so run code in a sandbox.
  subjects: []
  # A user's name, less this prefix, is taken for their email address.
  namePrefix: ""
  # User names that are not addresses, each with the person it stands for.
  people: {}

database:
  # A Secret with migrate-url, app-url, gateway-url, operator-url and retention-url, for a Postgres of your own.
  # With none, the chart runs the one below.
  existingSecret: ""
  bundled:
    image: postgres:17-bookworm
    storage: 10Gi
    # Defaults to the cluster's default class.
    storageClassName: ""
    resources:
      requests: {cpu: 100m, memory: 256Mi}

server:
  replicas: 1
  # Where people reach it, such as https://hangar.example.com. Sign-in, and links from resources and pull requests, need it.
  publicUrl: ""
  # OpenID Connect. Register the client with the redirect URI PUBLIC-URL/auth/callback.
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
    # Only for a provider that never sends email_verified, and lets no one choose their own address.
    assumeEmailVerified: false
    # A ConfigMap whose ca.crt the server trusts besides the public authorities.
    caConfigMap: ""
  # For each person, across all replicas.
  rateLimits:
    messagesPerMinute: 300
    dispatchesPerMinute: 60
    signInsPerMinute: 120
  # Set to anyone-can-sign-in-as-anyone for a sign-in with no password, behind something that already
  # authenticates. The web port then listens on the pod's loopback, for kubectl port-forward, unless the
  # second value is true.
  trustedLogin: ""
  trustedLoginBeyondLoopback: false
  service:
    type: ClusterIP
    nodePort: null
  resources:
    requests: {cpu: 50m, memory: 64Mi}

gateway:
  replicas: 1
  # A ConfigMap whose ca.crt the gateway trusts besides the public authorities.
  caConfigMap: ""
  # An outbound proxy for the forge, the model API and allowed hosts, and the hosts that bypass it.
  proxy:
    url: ""
    noProxy: ""
  # Where a SandboxClass's allowHosts may resolve to. Private, loopback and link-local addresses are refused.
  egress:
    # Private networks to allow, such as a package mirror's.
    allowNetworks: []
    # Public ones to refuse. Name your pods', Services' and nodes' ranges here if they are not private.
    denyNetworks: []
    maxConnectionsPerSandbox: 256
  maxPushMiB: 2048
  maxRequestsPerSandbox: 64
  # How long the forge may take to apply a push whose report was lost.
  settleAfterSeconds: 600
  resources:
    requests: {cpu: 50m, memory: 64Mi}

operator:
  # One leads, and the others stand by.
  replicas: 1
  # For the Dispatch resources that mirror the web. Their history stays in Postgres.
  keepFinishedDispatches: 24h
  resources:
    requests: {cpu: 50m, memory: 64Mi}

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

# `make crds` generates docs/reference/values.md from these comments.

image:
  # Required. The registry that `make images` pushed to, such as `registry.example.com/hangar`.
  registry: ""
  # The tag of Hangar's images. Defaults to the chart's appVersion.
  tag: ""
  # The processor architecture that the images were built for. Hangar's pods and the sandboxes run only on such nodes.
  # Leave it empty if your images serve several. Only `amd64` has been tested.
  architecture: amd64
  # The image pull policy for Hangar's own pods and for sandboxes.
  pullPolicy: IfNotPresent
  # Names of image pull Secrets. Each must exist in both the release's namespace and the sandbox namespace.
  pullSecrets: []

# The people who may sign in. An upgrade applies only the entries that changed, so it does not undo changes that an
# admin made on the web. Removing someone ends their sign-ins, tokens and sessions.
roster:
  # Email addresses of the first admins.
  admins: []
  # Email addresses of the other people who may sign in.
  members: []

# Forge credentials by name, such as `acme: {urlPrefix: "https://github.com/acme/", secretName: forge-token}`. Each
# Repository names the credential that it uses. The Secrets must be in the release's namespace, and are read on each
# use. Each entry has these fields, with defaults in parentheses:
# - `urlPrefix`: the credential is sent only to URLs under this prefix.
# - `secretName`, `secretKey` (`token`): the Secret and key that hold the token, or a GitHub App's private key.
# - `username` (`x-access-token`): the user name that git sends with the token.
# - `githubApp`: set to `{appId: 123456}` to authenticate as a GitHub App.
# - `apiUrl`: the URL of the forge's API, if it cannot be derived from the repository's URL.
# - `webhookSecretName`, `webhookSecretKey` (`secret`): the Secret and key that hold the webhook secret. Setting them
# turns on `/api/webhooks/NAME`.
# - `direct`: if true, sandboxes are given the credential, and only Repositories in direct mode may use it.
# - `selfService`: if true, admins may add any repository under `urlPrefix` on the web.
credentials: {}

# Credentials that the gateway adds to sandboxes' HTTPS requests, by name, such as `npm: {host: npm.example.com,
# secretName: npm-token, repositories: [web]}`. The agent never sees them. The Secrets must be in the release's
# namespace, and are read on each use. Each entry has these fields, with defaults in parentheses:
# - `host`: the one host that gets the credential, with `:PORT` unless that is 443. It must not be a forge's or the
# model API's.
# - `repositories`: the names of the Repositories whose sandboxes may use it.
# - `methods` (`[GET, HEAD]`), `pathPrefixes` (`[/]`): the requests that get it.
# - `secretName`, `secretKey` (`token`): the Secret and key that hold it.
# - `header` (`Authorization: Bearer`): the header that carries it, and after a colon any scheme to put before it.
# - `username`: if set, the secret is sent as this user's password, with basic authentication.
hostCredentials: {}

slack:
  # The name of a Secret in the release's namespace that holds the Slack app's bot token and its signing secret. Setting
  # it turns Slack on, and needs `server.publicUrl`.
  secretName: ""
  # The key of the bot token in that Secret. Only the gateway gets it.
  tokenKey: token
  # The key of the signing secret in that Secret. Only the server gets it.
  signingSecretKey: signingSecret
  # The URL of Slack's Web API.
  apiUrl: https://slack.com/api
  # Takes the address of every full member as verified. Slack may not confirm one from single sign-on. Set this only
  # if no one in the workspace can choose their own address.
  assumeEmailVerified: false

model:
  # The URL of Anthropic's API, or of your own gateway in front of it. A path in the URL is kept as a prefix. This and
  # the next three values describe the upstream named `default`.
  url: https://api.anthropic.com
  # The name of a Secret in the release's namespace that holds the model API key.
  secretName: ""
  # The key under which the Secret `model.secretName` holds the API key.
  secretKey: key
  # The HTTP header that carries the API key. To put a scheme before the key, add it after a colon:
  # `Authorization: Bearer`.
  authHeader: x-api-key
  # Further model APIs by name, from which a SandboxClass picks with `upstream`. Each has these fields:
  # - `provider`: `Anthropic`, `Bedrock` or `Vertex` for Claude Code, or `OpenAI` for Codex.
  # - `url`: its address, if that is not the provider's own.
  # - `secretName`, `secretKey`: the Secret and the key (by default `key`) that hold an API key, or for Vertex a service
  # account's key. For Bedrock the Secret may have `accessKeyId`, `secretAccessKey` and `sessionToken` instead. With no
  # Secret, Bedrock and Vertex use the identity of `gateway.serviceAccount`.
  # - `authHeader`: like `model.authHeader`, for Anthropic and OpenAI.
  # - `region`: required for Bedrock and Vertex.
  # - `project`: required for Vertex.
  # - `inferenceProfile`: for Bedrock, the regions that may serve a request, such as `eu`, `global` or `none`.
  # - `models`: for Bedrock, the id or the ARN to use for a model, by the model's name.
  # - `prices`: like `model.prices`, for the models that cost something else here.
  upstreams: {}
  # Spending limits in US dollars. Days are in UTC. Set a limit to null to remove it. A Repository's `budget`
  # overrides `perDispatch` and `perRepositoryPerDay`.
  budgets:
    # The limit for one turn or one job.
    perDispatch: 50
    # The daily limit for all work that one person requests.
    perPersonPerDay: 300
    # The daily limit for all work on one repository, including work that names no person.
    perRepositoryPerDay: 1000
  # Prices in US dollars per million tokens, by model name without its date suffix. Check them against what you pay.
  # `cacheRead` defaults to 0.1 times `input`, and `cacheWrite` to 1.25 times `input`. A request in fast mode uses the
  # entry `NAME:fast`. The prices under `longPrompt` apply to a whole request whose prompt has more than `above` tokens.
  prices:
    # The price of any model that is not listed.
    unknown: {input: 15, output: 75}
    "unknown:fast": {input: 30, output: 150}
    claude-fable-5: {input: 10, output: 50}
    claude-fable-5-1: {input: 10, output: 50, cacheRead: 0.25}
    claude-fable-5-2: {input: 8, output: 40, cacheRead: 0.2}
    claude-haiku-4-5: {input: 1, output: 5}
    claude-haiku-5-5: {input: 0.1, output: 0.5, longPrompt: {above: 100000, input: 0.5, output: 2.5}}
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
    claude-sonnet-5-6: {input: 2, output: 10, cacheRead: 0.1}
    gpt-5.5: {input: 5, output: 30, longPrompt: {above: 272000, input: 10, output: 45}}
    gpt-5.6-luna: {input: 0.2, output: 1.2, longPrompt: {above: 272000, input: 0.4, output: 1.8}}
    gpt-5.6-sol: {input: 5, output: 30, longPrompt: {above: 272000, input: 10, output: 45}}
    gpt-5.6-terra: {input: 2, output: 12, longPrompt: {above: 272000, input: 4, output: 18}}
    gpt-6-astra: {input: 10, output: 50, longPrompt: {above: 272000, input: 20, output: 75}}
    gpt-6-luna: {input: 0.1, output: 0.5, longPrompt: {above: 272000, input: 0.2, output: 0.75}}
    gpt-6-sol: {input: 2, output: 10, longPrompt: {above: 272000, input: 4, output: 15}}
    gpt-6.1-sol: {input: 2, output: 10, cacheRead: 0.1, longPrompt: {above: 272000, input: 4, output: 15, cacheRead: 0.2}}
    gpt-6.1-terra: {input: 1, output: 5, cacheRead: 0.05, longPrompt: {above: 272000, input: 2, output: 7.5, cacheRead: 0.1}}
    gpt-6.2-astra: {input: 8, output: 40, cacheRead: 0.4, longPrompt: {above: 272000, input: 16, output: 60, cacheRead: 0.8}}
    gpt-6.2-sol: {input: 2, output: 10, cacheRead: 0.1, longPrompt: {above: 272000, input: 4, output: 15, cacheRead: 0.2}}
    gpt-6.3-astra: {input: 8, output: 40, cacheRead: 0.4, longPrompt: {above: 272000, input: 16, output: 60, cacheRead: 0.8}}

sandbox:
  # The namespace for Repositories, SandboxClasses, Sessions, Dispatches and sandbox pods. Put nothing else in it. All
  # network traffic in it is denied by default.
  namespace: hangar-sandboxes
  # Whether the chart creates the sandbox namespace. If you create it yourself, label it
  # `pod-security.kubernetes.io/enforce: restricted`.
  createNamespace: true
  # How long a sandbox may take to start, from the creation of its pod to the end of its clone.
  startTimeout: 15m
  # Limits on the number of sandboxes that run at once. Work beyond a limit waits in a queue. Warm sandboxes use only
  # the capacity that is left over.
  limits:
    # The limit for the whole install.
    perInstall: 100
    # The limit for each person. All work that names no person shares one such limit.
    perPerson: 20
  # Set to true to let agents run on a cluster that does not enforce NetworkPolicy. Otherwise no agent runs on such a
  # cluster.
  runAgentsWithoutNetworkIsolation: false
  # Annotations for every sandbox pod. The defaults stop node autoscalers from evicting a pod during a turn.
  podAnnotations:
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    karpenter.sh/do-not-disrupt: "true"
  # Labels for every sandbox pod. The default keeps it out of Istio's ambient mesh, whose tunnel would pass the
  # sandbox's NetworkPolicy.
  podLabels:
    istio.io/dataplane-mode: none
  # The disk space that a sandbox requests, with no limit, unless its class has a `diskSize` or names
  # `ephemeral-storage` in its `resources`. Leave it empty to request none.
  diskRequest: 4Gi
  # Defaults for the fields that a SandboxClass omits. Any field of its spec except `warm` can be set here. `image`
  # defaults to the hangar-companion image. `selfService` here applies only to the built-in class `default`.
  defaults:
    dispatchTimeout: 60m
    setupTimeout: 10m
    idleTimeout: 30m
    outageTimeout: 10m
    questionTimeout: 1h
    resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 4Gi}}

# Maps Kubernetes users to people on the roster. A user may name only themselves in `spec.person`, unless RBAC lets
# them `impersonate` the resource `people` in the API group hangar.dev.
kubernetesUsers:
  # RBAC subjects who may create Sessions, Dispatches and Schedules, and so run code in a sandbox.
  subjects: []
  # A prefix to strip from a Kubernetes user name. The rest of the name is taken as the user's email address.
  namePrefix: ""
  # Maps Kubernetes user names that are not email addresses to the email addresses of their people.
  people: {}

database:
  # To use your own Postgres, the name of a Secret with the keys `migrate-url`, `app-url`, `gateway-url`,
  # `operator-url` and `retention-url`. If empty, the chart runs a bundled Postgres.
  existingSecret: ""
  # The `sslmode` for connections to your own Postgres. An `sslmode` in a connection URL overrides it.
  sslMode: verify-full
  # The name of a ConfigMap whose `ca.crt` is the CA that signed the certificate of your own Postgres.
  caConfigMap: ""
  # The most connections that each replica opens. A service also keeps one to listen for notifications.
  connections:
    # The server's, for people's requests and event streams.
    server: 10
    # The server's, for companions. People's requests cannot use these.
    companions: 10
    gateway: 10
    operator: 10
  # The bundled Postgres. It is a single pod, with no backups of its own and no TLS.
  bundled:
    image: postgres:17-bookworm
    storage: 10Gi
    # The StorageClass of the database's volume. Defaults to the cluster's default class.
    storageClassName: ""
    resources: {requests: {cpu: 100m, memory: 256Mi}}

server:
  # The number of server pods. The server, the gateway and the operator each get a PodDisruptionBudget when they have
  # more than one replica.
  replicas: 1
  # The URL at which people reach the server, such as `https://hangar.example.com`. Required for sign-in, for
  # `server.ingress` and `server.httpRoute`, and for links from resources and pull requests.
  publicUrl: ""
  # The domain whose subdomains serve previews of sandboxes' ports, such as `hangar-previews.example`. Setting it turns
  # them on. `*.DOMAIN` must lead to the server, as `publicUrl` does.
  previewDomain: ""
  # An Ingress for the host of `publicUrl`, and for previews.
  ingress:
    enabled: false
    className: ""
    annotations: {}
    # The name of the Secret with the Ingress's TLS certificate. If empty, the ingress controller uses its default
    # certificate.
    tlsSecretName: ""
    # The name of the Secret with the certificate for `*.` and `server.previewDomain`. Defaults to `tlsSecretName`.
    previewTlsSecretName: ""
  # A Gateway API route for the host of `publicUrl`.
  httpRoute:
    # The Gateways to attach the route to. Setting this creates the route. Name a listener that has TLS:
    # `[{name: public, namespace: gateways, sectionName: https}]`.
    parentRefs: []
    annotations: {}
  # Sign-in with OpenID Connect. Register the client with the redirect URI `PUBLIC-URL/auth/callback`.
  oidc:
    issuer: ""
    clientId: ""
    # The name of a Secret in the release's namespace that holds the client secret. Leave it empty for a public
    # client.
    secretName: ""
    secretKey: client-secret
    # Scopes to request in addition to `openid`. Okta and Dex need `groups` too, which other providers reject.
    scopes: [email, profile]
    groupsClaim: groups
    # People in these groups are added to the roster when they sign in.
    groups:
      admins: []
      members: []
    # Treats every email address as verified. Set it only if the provider sends neither `email_verified` nor
    # `xms_edov`, and does not let people choose their own address.
    assumeEmailVerified: false
    # The name of a ConfigMap whose `ca.crt` the server trusts in addition to the public CAs.
    caConfigMap: ""
  # An outbound HTTP proxy for the identity provider.
  proxy:
    url: ""
    # A comma-separated list of hosts that bypass the proxy.
    noProxy: ""
  # How many event streams one person may have open at each replica. Each tab that shows a room has one.
  openStreamsPerPerson: 64
  # How much each person's attachments may take in the database, together with the files that the agent hands them.
  attachmentQuotaMiB: 2048
  # Rate limits for each person, counted across all replicas.
  rateLimits:
    messagesPerMinute: 300
    dispatchesPerMinute: 60
    signInsPerMinute: 120
  # Set to `anyone-can-sign-in-as-anyone` to allow sign-in with no password. Use it only behind something that already
  # authenticates people. The web port then listens only on the pod's loopback interface, for `kubectl port-forward`.
  trustedLogin: ""
  # With `server.trustedLogin`, makes the web port listen on the network too, not only on loopback.
  trustedLoginBeyondLoopback: false
  # The Service for the web port.
  service:
    type: ClusterIP
    nodePort: null
  resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 512Mi}}

gateway:
  replicas: 1
  # The gateway's service account, `RELEASE-gateway`. It has no rights in Kubernetes, and is the pod's identity at AWS or
  # Google.
  serviceAccount:
    # For example, `eks.amazonaws.com/role-arn` or `iam.gke.io/gcp-service-account`.
    annotations: {}
  tls:
    # The name of a Secret that turns on TLS between sandboxes and the gateway. It must have `tls.crt`, `tls.key` and
    # `ca.crt`. The certificate must be valid for `RELEASE-gateway.NAMESPACE.svc`, where RELEASE is the release's
    # name, followed by `-hangar` if that name does not contain `hangar`.
    secretName: ""
  # The name of a ConfigMap whose `ca.crt` the gateway trusts in addition to the public CAs.
  caConfigMap: ""
  # An outbound HTTP proxy for the forge, the model API and allowed hosts.
  proxy:
    url: ""
    # A comma-separated list of hosts that bypass the proxy.
    noProxy: ""
  # Restricts the addresses that the hosts in a SandboxClass's `allowHosts` may resolve to. Private, loopback and
  # link-local addresses are refused by default.
  egress:
    # Private networks to allow, such as a package mirror's.
    allowNetworks: []
    # Public networks to refuse. List your pod, Service and node ranges here if they are not private.
    denyNetworks: []
    # How many connections to allowed hosts one sandbox may have open at once, per gateway replica.
    maxConnectionsPerSandbox: 256
  # The setup cache. Without a bucket, each replica keeps its own on its node's disk, and loses it when it restarts.
  cache:
    # For how many hours a cache is used before it is built again.
    maxAgeHours: 168
    # The most that one clone, or what one `setup` wrote, may take when compressed.
    maxArchiveMiB: 2048
    # The most that all caches may take together. The least recently used ones are deleted first.
    maxTotalMiB: 8192
    bucket:
      # The name of an S3 bucket, optionally followed by a slash and a prefix. Give each install its own.
      name: ""
      # The URL of an S3-compatible server. The default is Amazon's.
      endpoint: ""
      # The bucket's region.
      region: us-east-1
      # The name of a Secret with the keys `accessKeyId` and `secretAccessKey`. It is read on each use.
      secretName: ""
  # The maximum size of one push, and of one Git LFS object.
  maxPushMiB: 2048
  # A push that unpacks to more than this size counts as too large to scan for secrets.
  maxScanMiB: 2048
  # A push whose scan for secrets takes longer than this counts as too large to scan.
  maxScanSeconds: 120
  # How often the gateway reads an active pull request from its forge. A quiet one is read up to 30 times less often.
  pollSeconds: 30
  # How many git and model requests one sandbox may have in flight at once, per gateway replica.
  maxRequestsPerSandbox: 64
  # How long the gateway waits for a push to appear on the forge when the forge's response was lost. If the branch has
  # not moved by then, the push is recorded as rejected.
  settleAfterSeconds: 600
  resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 1Gi}}

operator:
  # The number of operator pods. One is the leader, and the others are on standby.
  replicas: 1
  # How long to keep a finished Dispatch resource that mirrors a request made on the web. Its history stays in
  # Postgres after the resource is deleted.
  keepFinishedDispatches: 24h
  resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 512Mi}}

# Set to true on OpenShift. Pods then take the user and group ids that the cluster assigns, and the egress rules also
# allow DNS on port 5353.
openShift: false

# Settings for all of Hangar's own pods. They do not apply to sandboxes.
pods:
  # Annotations for the server, gateway and operator pods.
  annotations: {}
  # Labels for the pods of the services and the Jobs. The default keeps them out of Istio's ambient mesh, whose port
  # 15008 the NetworkPolicies do not open.
  labels:
    istio.io/dataplane-mode: none
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# The chart gives each service a NetworkPolicy that admits traffic only to the ports that it serves. These values
# restrict the traffic further, and use NetworkPolicy syntax.
networkPolicy:
  # Peers that may reach the web port, such as your ingress controller. If empty, any peer may.
  webFrom: []
  # Peers that may reach the metrics port. If empty, any peer may.
  metricsFrom: []
  # Egress rules for each service. A service that has rules may reach only what they allow, DNS and the bundled
  # Postgres.
  egress:
    # The server needs to reach the identity provider.
    server: []
    # The gateway needs to reach the forges, the model API and the allowed hosts.
    gateway: []
    # The operator needs to reach the Kubernetes API.
    operator: []

monitoring:
  # Creates a ServiceMonitor for the Prometheus Operator.
  serviceMonitor: false
  # Creates a PrometheusRule with Hangar's alerts.
  alerts: false
  # Labels for the ServiceMonitor and the PrometheusRule, so that your Prometheus selects them.
  labels: {}
  # Creates a ConfigMap with a dashboard, for Grafana's sidecar to load.
  dashboard: false

# A CronJob permanently deletes data that is older than these numbers of days. Zero keeps the data forever.
retention:
  # How many days to keep messages, and each dispatch's prompt, brief and reply.
  messageDays: 0
  # How many days to keep console events, `setup` output and the checkpoints of closed sessions.
  consoleDays: 0
  schedule: "17 3 * * *"

crds:
  # Whether the chart installs the CRDs. Turn this off for a second install in the same cluster.
  install: true

# The services' log filter, such as `debug` or `info,kube=warn`.
logLevel: info

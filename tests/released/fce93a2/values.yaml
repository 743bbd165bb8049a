crds:
  install: true
credentials:
  acme:
    secretName: forge-token
    urlPrefix: http://10.250.0.1:3000/
    webhookSecretName: forge-token
  direct:
    direct: true
    secretKey: direct
    secretName: forge-token
    urlPrefix: http://10.250.0.1:3000/
database:
  bundled:
    image: localhost/postgres:stack
    resources:
      requests:
        cpu: 100m
        memory: 256Mi
    storage: 10Gi
    storageClassName: ""
  caConfigMap: ""
  existingSecret: ""
  sslMode: verify-full
gateway:
  caConfigMap: ""
  egress:
    allowNetworks:
    - 10.250.0.2
    denyNetworks: []
    maxConnectionsPerSandbox: 256
  maxPushMiB: 2048
  maxRequestsPerSandbox: 64
  maxScanMiB: 2048
  maxScanSeconds: 120
  proxy:
    noProxy: ""
    url: ""
  replicas: 1
  resources:
    limits:
      memory: 1Gi
    requests:
      cpu: 50m
      memory: 128Mi
  settleAfterSeconds: 60
  tls:
    secretName: ""
image:
  pullPolicy: Never
  pullSecrets: []
  registry: localhost
  tag: "4096381737"
kubernetesUsers:
  namePrefix: 'oidc:'
  people:
    ci-bot: member2@example.com
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: developers
logLevel: info
model:
  authHeader: x-api-key
  budgets:
    perDispatch: 50
    perPersonPerDay: 300
    perRepositoryPerDay: 1000
  prices:
    claude-fable-5:
      input: 10
      output: 50
    claude-fable-5-1:
      cacheRead: 0.25
      input: 10
      output: 50
    claude-haiku-4-5:
      input: 1
      output: 5
    claude-opus-4-5:
      input: 5
      output: 25
    claude-opus-4-6:
      input: 5
      output: 25
    claude-opus-4-7:
      input: 5
      output: 25
    claude-opus-4-8:
      input: 5
      output: 25
    claude-opus-5:
      input: 5
      output: 25
    claude-opus-5-5:
      cacheRead: 0.2
      input: 4
      output: 20
    claude-opus-5-6:
      cacheRead: 0.2
      input: 4
      output: 20
    claude-sonnet-4-5:
      input: 3
      output: 15
    claude-sonnet-4-6:
      input: 3
      output: 15
    claude-sonnet-5:
      input: 2
      output: 10
    claude-sonnet-5-5:
      cacheRead: 0.1
      input: 2
      output: 10
    unknown:
      input: 15
      output: 75
    unknown:fast:
      input: 30
      output: 150
  secretKey: key
  secretName: model-key
  url: http://10.250.0.1:8000
monitoring:
  alerts: false
  dashboard: false
  labels: {}
  serviceMonitor: false
networkPolicy:
  egress:
    gateway: []
    operator: []
    server: []
  metricsFrom: []
  webFrom: []
operator:
  keepFinishedDispatches: 24h
  replicas: 1
  resources:
    limits:
      memory: 512Mi
    requests:
      cpu: 50m
      memory: 64Mi
pods:
  affinity: {}
  annotations: {}
  nodeSelector: {}
  priorityClassName: ""
  tolerations: []
retention:
  consoleDays: 90
  messageDays: 365
  schedule: 17 3 * * *
roster:
  admins:
  - admin@example.com
  members:
  - member1@example.com
  - member2@example.com
sandbox:
  createNamespace: true
  defaults:
    dispatchTimeout: 60m
    idleTimeout: 30m
    resources:
      limits:
        memory: 4Gi
      requests:
        cpu: 10m
        memory: 64Mi
    setupTimeout: 10m
  limits:
    perInstall: 100
    perPerson: 1
  namespace: hangar-sandboxes
  podAnnotations:
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    karpenter.sh/do-not-disrupt: "true"
  runAgentsWithoutNetworkIsolation: false
  startTimeout: 15m
server:
  httpRoute:
    annotations: {}
    parentRefs: []
  ingress:
    annotations: {}
    className: ""
    enabled: false
    tlsSecretName: ""
  oidc:
    assumeEmailVerified: false
    caConfigMap: ""
    clientId: ""
    groups:
      admins: []
      members: []
    groupsClaim: groups
    issuer: ""
    scopes:
    - email
    - profile
    secretKey: client-secret
    secretName: ""
  publicUrl: http://127.0.0.1:18080
  rateLimits:
    dispatchesPerMinute: 60
    messagesPerMinute: 300
    signInsPerMinute: 120
  replicas: 1
  resources:
    limits:
      memory: 512Mi
    requests:
      cpu: 50m
      memory: 64Mi
  service:
    nodePort: 30080
    type: NodePort
  trustedLogin: anyone-can-sign-in-as-anyone
  trustedLoginBeyondLoopback: true

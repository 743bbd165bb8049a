image: {registry: localhost, pullPolicy: Never}
roster:
  admins: [admin@example.com]
  members: [member1@example.com, member2@example.com]
credentials:
  acme: {urlPrefix: "http://10.250.0.1:3000/", secretName: forge-token, webhookSecretName: forge-token}
  direct: {urlPrefix: "http://10.250.0.1:3000/", secretName: forge-token, secretKey: direct, direct: true}
gateway:
  egress: {allowNetworks: [10.250.0.2]}
  # The soak waits for every lost push to be settled.
  settleAfterSeconds: 60
  pollSeconds: 10
model: {url: "http://10.250.0.1:8000", secretName: model-key}
sandbox:
  diskRequest: 1Mi
  # The tests share three people.
  limits: {perPerson: 100}
  defaults:
    resources:
      requests: {cpu: 10m, memory: 64Mi}
kubernetesUsers:
  subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: developers}]
  namePrefix: "oidc:"
  people: {ci-bot: member2@example.com}
database:
  bundled: {image: "localhost/postgres:stack"}
server:
  trustedLogin: anyone-can-sign-in-as-anyone
  trustedLoginBeyondLoopback: true
  service: {type: NodePort, nodePort: 30080}
retention: {messageDays: 365, consoleDays: 90}

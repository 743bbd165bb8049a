# The values that only the stack's own install has. The tests' second installs share values.yaml with it, and not these.
hostCredentials:
  registry:
    host: packages.hangar.svc:8443
    secretName: registry-token
    repositories: [private-packages]
    pathPrefixes: [/npm, /simple]
  tools:
    host: packages.hangar.svc:8444
    secretName: registry-token
    repositories: [remote-tools]
    methods: [GET, POST, DELETE]
credentials:
  acme: {selfService: true}
# The gateway and the server ask for more CPU than the chart's default. A debug build takes a tenth of a second to open
# a connection to Postgres, and on a busy node that could outlast the five seconds for which a request waits.
gateway:
  caConfigMap: registry-authority
  resources: {requests: {cpu: 100m}}
server:
  # Browsers take every name under localhost for the machine itself.
  previewDomain: previews.localhost
  resources: {requests: {cpu: 200m}}
# The end-to-end test of Slack serves its double here.
slack: {secretName: slack, apiUrl: "http://10.250.0.1:8090/api"}
model:
  upstreams:
    bedrock: {provider: Bedrock, url: "http://10.250.0.1:8000", region: eu-central-1, secretName: model-key}
    vertex: {provider: Vertex, url: "http://10.250.0.1:8000", region: europe-west1, project: stack, secretName: vertex-key}
    openai: {provider: OpenAI, url: "http://10.250.0.1:8000", secretName: model-key}

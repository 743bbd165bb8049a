# shellcheck shell=bash
# The demo with a model key, and perhaps a repository, of the user's own. Only then does the gateway get a way out.

check_own_settings() {
  [ -s "${MODEL_KEY_FILE:-}" ] || die "set MODEL_KEY_FILE to a file that holds your key for the model API"
  [ -n "${REPOSITORY_URL:-}" ] || return 0
  [[ ${REPOSITORY_URL,,} =~ ^https?://[^@/\"\'[:space:]]+/[^,\"\'[:space:]]+$ ]] ||
    die "REPOSITORY_URL must be an https:// or http:// address, with no user name in it"
  [ -s "${FORGE_TOKEN_FILE:-}" ] || die "set FORGE_TOKEN_FILE to a file that holds a token for $REPOSITORY_URL"
  [ -n "${PROMPT:-}" ] || die "set PROMPT to what the agent should do in $REPOSITORY_URL"
  local usual=Plain
  [[ ${REPOSITORY_URL,,} != https://github.com/* ]] || usual=GitHub
  FORGE=${FORGE:-$usual}
  case ${FORGE,,} in
    github) FORGE=GitHub ;;
    gitea) FORGE=Gitea ;;
    plain) FORGE=Plain ;;
    *) die "FORGE is GitHub, Gitea or Plain" ;;
  esac
}

# put_secret NAME KEY FILE
put_secret() {
  inside kubectl -n hangar create secret generic "$1" "--from-file=$2=/dev/stdin" --dry-run=client -o json <"$3" |
    quietly inside kubectl apply --server-side --force-conflicts -f -
}

open_way_out() {
  local model=${MODEL_API_URL:-https://api.anthropic.com} node=$STACK/node/node
  local urls=("$model") values="model.url=$model,model.secretName=own-model"
  values+=",gateway.proxy.url=http://$NODE_IP:$WAY_OUT_PORT,gateway.proxy.noProxy=$NODE_IP"
  put_secret own-model key "$MODEL_KEY_FILE"
  if [ -n "${REPOSITORY_URL:-}" ]; then
    urls+=("$REPOSITORY_URL") values+=",credentials.own.urlPrefix=$REPOSITORY_URL,credentials.own.secretName=own-forge"
    [[ ${REPOSITORY_URL,,} != https://github.com/* ]] || urls+=(https://api.github.com https://lfs.github.com https://github-cloud.githubusercontent.com)
    put_secret own-forge token "$FORGE_TOKEN_FILE"
  fi
  step "Letting the gateway reach the hosts of ${urls[*]}"
  install "$PROGRAMS/debug/way-out" "$STATE/bin/"
  "$node" beside way-out way-out "$STATE/way-out" "${urls[@]}"
  # If an earlier demo left one listening, this one ends at once.
  "$node" start relay socat "TCP-LISTEN:$WAY_OUT_PORT,bind=$NODE_IP,reuseaddr,fork" "UNIX-CONNECT:$STATE/way-out"
  quietly inside helm upgrade hangar "$ROOT/charts/hangar" --namespace hangar --reuse-values --set-string "$values" \
    --wait=legacy --wait-for-jobs --timeout 5m
  await 60 "the old pods to end" inside sh -c '! kubectl -n hangar get pods | grep Terminating'
}

run_own_job() {
  local name=own-$EPOCHSECONDS
  quietly inside kubectl delete repository own --ignore-not-found
  # A block scalar with a stated indentation takes any text as it is.
  inside kubectl apply -f - <<YAML
apiVersion: hangar.dev/v1alpha1
kind: Repository
metadata: {name: own}
spec: {url: '$REPOSITORY_URL', forge: $FORGE, credential: own, projectSettings: All, defaultBranch: '${DEFAULT_BRANCH:-main}'}
---
apiVersion: hangar.dev/v1alpha1
kind: Dispatch
metadata: {name: $name}
spec:
  repository: own
  person: member1@example.com
  prompt: |2
    ${PROMPT//$'\n'/$'\n'    }
YAML
  step "The job has started. Watch it at http://127.0.0.1:$WEB_PORT/jobs, as member1@example.com"
  inside kubectl wait --for=condition=Complete "dispatch/$name" --timeout=75m
  inside kubectl get dispatch "$name" -o 'jsonpath={.status.reply}{"\n\n"}{.status.phase}: {.status.conditions[0].message}{"\n"}'
  [ "$(inside kubectl get dispatch "$name" -o 'jsonpath={.status.phase}')" = Succeeded ]
}

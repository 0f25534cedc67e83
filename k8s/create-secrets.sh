#!/usr/bin/env bash
# Creates the Secrets that the manifests name, with random passwords and the bucket's key in the environment.
# With --no-keys, for workload identity, no key is stored even if the environment has one.
# A Secret that exists is kept. Values reach kubectl on its standard input, never as arguments.
set -euo pipefail

AWS_DEFAULT_REGION=${AWS_REGION:-${AWS_DEFAULT_REGION:-}}  # boto3 reads only this name
bucket=(AWS_ENDPOINT_URL AWS_REGION AWS_DEFAULT_REGION AZURE_STORAGE_ACCOUNT_NAME)
case "$*" in
    --no-keys) ;;
    "")
        advice="set it to a key for the bucket, or pass --no-keys for workload identity"
        : "${AWS_ACCESS_KEY_ID:?$advice}" "${AWS_SECRET_ACCESS_KEY:?$advice}"
        bucket+=(AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY)
        ;;
    *)
        echo "Usage: $0 [--no-keys]" >&2
        exit 2
        ;;
esac

random() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

# create SECRET VARIABLE... takes those of the variables that are set.
create() {
    local secret=$1 existing variable
    shift
    existing=$(kubectl --namespace nli-dist get secret "$secret" --ignore-not-found --output name)
    if [[ $existing ]]; then
        echo "$existing kept"
        return
    fi
    for variable; do
        if [[ ${!variable:-} ]]; then printf '%s=%s\n' "$variable" "${!variable}"; fi
    done | kubectl --namespace nli-dist create secret generic "$secret" --from-env-file=/dev/stdin
}

login=(MLFLOW_TRACKING_USERNAME MLFLOW_TRACKING_PASSWORD)

POSTGRES_PASSWORD=$(random)
create nli-dist-postgres POSTGRES_PASSWORD

MLFLOW_AUTH_ADMIN_PASSWORD=$(random) MLFLOW_FLASK_SERVER_SECRET_KEY=$(random)
create nli-dist-mlflow MLFLOW_AUTH_ADMIN_PASSWORD MLFLOW_FLASK_SERVER_SECRET_KEY "${bucket[@]}"

MLFLOW_TRACKING_USERNAME=job MLFLOW_TRACKING_PASSWORD=$(random)
create nli-dist-job "${login[@]}" "${bucket[@]}" HF_TOKEN

MLFLOW_TRACKING_USERNAME=serving MLFLOW_TRACKING_PASSWORD=$(random)
create nli-dist-serving "${login[@]}"

NLI_DIST_SERVE_TOKEN=$(random)
create nli-dist-serving-token NLI_DIST_SERVE_TOKEN

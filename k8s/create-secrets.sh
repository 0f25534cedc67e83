#!/usr/bin/env bash
# Creates the Secrets that the manifests name, with random passwords and the S3 login in the environment.
# One that exists is kept. Values reach kubectl on its standard input, never as arguments.
set -euo pipefail
: "${AWS_ACCESS_KEY_ID:?set it to a key for the bucket}" "${AWS_SECRET_ACCESS_KEY:?set it to a key for the bucket}"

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

AWS_DEFAULT_REGION=${AWS_REGION:-${AWS_DEFAULT_REGION:-}}  # boto3 reads only this name
s3=(AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_ENDPOINT_URL AWS_REGION AWS_DEFAULT_REGION)
login=(MLFLOW_TRACKING_USERNAME MLFLOW_TRACKING_PASSWORD)

POSTGRES_PASSWORD=$(random)
create nli-dist-postgres POSTGRES_PASSWORD

MLFLOW_AUTH_ADMIN_PASSWORD=$(random) MLFLOW_FLASK_SERVER_SECRET_KEY=$(random)
create nli-dist-mlflow MLFLOW_AUTH_ADMIN_PASSWORD MLFLOW_FLASK_SERVER_SECRET_KEY "${s3[@]}"

MLFLOW_TRACKING_USERNAME=job MLFLOW_TRACKING_PASSWORD=$(random)
create nli-dist-job "${login[@]}" "${s3[@]}" HF_TOKEN

MLFLOW_TRACKING_USERNAME=serving MLFLOW_TRACKING_PASSWORD=$(random)
create nli-dist-serving "${login[@]}"

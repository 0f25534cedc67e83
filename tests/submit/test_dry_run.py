"""What is checked and built before anything is sent. No test here has a cluster or a kubeconfig."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from cluster.local_cluster import free_port
from nli_dist.commands.submit.payload import Payload
from nli_dist.config.k8s import K8sSection
from nli_dist.config.max_nodes import MAX_NODES, max_nodes

JOBS = Path(__file__).parents[2] / "jobs"
TRAIN = ["train", JOBS / "ldcrn-snli.yaml", "output_dir=s3://bucket/run"]
TUNE = ["tune", JOBS / "tune-ldcrn.yaml", "output_dir=s3://bucket/search"]


@pytest.fixture
def dry_run(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://mlflow.example:5000")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    return lambda *arguments: cli("submit", "--to", "k8s", "--dry-run", *arguments)


def manifest(result):
    assert result[0] == 0, result[2]
    return yaml.safe_load(result[1])


def groups(job):
    def shape(group):
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        return group["minReplicas"], group["maxReplicas"], int(limits.get("nvidia.com/gpu", 0))

    return {group["groupName"]: shape(group) for group in job["spec"]["rayClusterSpec"]["workerGroupSpecs"]}


def variables_of(job):
    return yaml.safe_load(job["spec"]["runtimeEnvYAML"])["env_vars"]


def recipe_of(job):
    """As the job's shell would pass it on."""
    words = subprocess.run(
        ["sh", "-c", f"printf '%s\\n' {job['spec']['entrypoint']}"], capture_output=True, text=True, check=True
    )
    return Payload.decode(words.stdout.split()[-1]).recipe


@pytest.mark.parametrize(
    ("arguments", "expected", "scales"),
    [
        (TRAIN, {"gpu": (1, 1, 1), "cpu": (1, 1, 0)}, False),
        ([*TRAIN, "scale.workers=6", "k8s.gpus_per_node=4"], {"gpu": (2, 2, 4), "cpu": (1, 1, 0)}, False),
        ([*TRAIN, "scale.workers=2", "k8s.gpus_per_node=8"], {"gpu": (1, 1, 2), "cpu": (1, 1, 0)}, False),
        ([*TRAIN, "scale={workers: 3, use_gpu: false}"], {"cpu": (3, 3, 0)}, False),
        (
            [*TUNE, "scale.workers=2", "tune.concurrency=8", "k8s.gpus_per_node=4"],
            {"gpu": (1, 4, 4), "cpu": (1, 2, 0)},
            True,
        ),
        ([*TUNE, "k8s.queue=research"], {"gpu": (4, 4, 1), "cpu": (1, 1, 0)}, False),
    ],
)
def test_the_cluster_is_sized_from_the_recipe(dry_run, monkeypatch, arguments, expected, scales):
    job = manifest(dry_run(*arguments))
    cluster = job["spec"]["rayClusterSpec"]
    assert groups(job) == expected and cluster.get("enableInTreeAutoscaling", False) == scales
    assert (
        cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["image"]
        == f"nli-dist:0.1.0-{'cuda' if 'gpu' in expected else 'cpu'}"
    )
    assert (
        cluster["authOptions"] == {"mode": "token"}
        and job["spec"]["shutdownAfterJobFinishes"]
        and job["spec"]["backoffLimit"] == 2
    )
    assert recipe_of(job)["scale"]["use_gpu"] == ("gpu" in expected)
    monkeypatch.setenv(MAX_NODES, variables_of(job)[MAX_NODES])
    assert [node["GPU"] for node in max_nodes()] == [gpus for _, most, gpus in expected.values() for _ in range(most)]


def test_this_machines_region_gives_way_to_the_clusters(dry_run, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    variables = variables_of(manifest(dry_run(*TRAIN)))
    assert variables["AWS_DEFAULT_REGION"] == "eu-west-1" and "AWS_REGION" not in variables


def test_a_job_for_an_existing_cluster_keeps_to_the_operators_rules(dry_run):
    result = dry_run(*TRAIN, "k8s.cluster=shared", "k8s.retries=3")
    spec = manifest(result)["spec"]
    assert spec["clusterSelector"] == {"ray.io/cluster": "shared"} and "k8s.retries: not applied" in result[2]
    assert not {
        "rayClusterSpec",
        "backoffLimit",
        "suspend",
        "shutdownAfterJobFinishes",
        "ttlSecondsAfterFinished",
    } & set(spec)


def test_the_k8s_section_reaches_the_pods(dry_run):
    job = manifest(
        dry_run(
            *TRAIN,
            "output_dir=/mnt/team/run",
            "k8s.image=example/nli:1",
            "k8s.image_pull_secrets=[pull]",
            "k8s.secrets=[job]",
            "k8s.service_account=trainer",
            "k8s.node_selector.example.com/pool=1",
            "k8s.gpu_workers={memory: 60Gi, node_selector: {gpu: h100}}",
            "k8s.tolerations=[{key: spot, operator: Exists}]",
            "k8s.volumes=[{claim: team, mount_path: /mnt/team}]",
            "k8s.queue=research",
        )
    )
    gpu, submitter = (
        job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["template"]["spec"],
        job["spec"]["submitterPodTemplate"]["spec"],
    )
    container = gpu["containers"][0]
    assert gpu["nodeSelector"] == {"example.com/pool": "1", "gpu": "h100"} and [
        t["key"] for t in gpu["tolerations"]
    ] == ["spot", "nvidia.com/gpu"]
    assert container["resources"]["limits"]["memory"] == "60Gi" and container["envFrom"] == [
        {"secretRef": {"name": "job"}}
    ]
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/dev/shm", "/mnt/team"]
    for pod in (gpu, submitter):
        assert (pod["containers"][0]["image"], pod["imagePullSecrets"], pod["serviceAccountName"]) == (
            "example/nli:1",
            [{"name": "pull"}],
            "trainer",
        )
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "research"
    assert recipe_of(job)["data"]["cache_dir"] == "/mnt/team/nli-dist-cache"


PATCH = {
    "metadata": {"annotations": {"example.com/team": "nlp"}, "labels": {"nli-dist/job": "other", "tier": "batch"}},
    "spec": {
        "priorityClassName": "system-node-critical",
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "containers": [
            {
                "name": "ray",
                "envFrom": [{"configMapRef": {"name": "settings"}}],
                "env": [
                    {"name": "NCCL_DEBUG", "value": "WARN"},
                    {"name": "AWS_EC2_METADATA_DISABLED", "$patch": "delete"},
                    {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}},
                ],
            }
        ],
    },
}
ZONE = {"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]}]}
GPU_PATCH = {
    "metadata": {"annotations": {"example.com/team": None, "k8s.v1.cni.cncf.io/networks": "rdma@net1"}},
    "spec": {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [ZONE]}}},
        "volumes": [{"name": "shared-memory", "emptyDir": {"sizeLimit": "1Gi"}}, {"name": "scratch", "emptyDir": {}}],
        "containers": [
            {
                "name": "ray",
                "env": [{"name": "NCCL_DEBUG", "valueFrom": {"configMapKeyRef": {"name": "nccl", "key": "debug"}}}],
                "resources": {"limits": {"rdma/hca": 1}},
                "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
            }
        ],
    },
}
PATCHES = [f"k8s.patch={json.dumps(PATCH)}", f"k8s.gpu_workers.patch={json.dumps(GPU_PATCH)}"]


def test_patches_merge_into_the_pods_by_name(dry_run):
    result = dry_run(*TRAIN, *PATCHES, "k8s.secrets=[job]", "--name", "mine")
    spec = manifest(result)["spec"]
    head, submitter = spec["rayClusterSpec"]["headGroupSpec"]["template"], spec["submitterPodTemplate"]
    gpu, cpu = (group["template"] for group in spec["rayClusterSpec"]["workerGroupSpecs"])
    for pod in (head, submitter, gpu, cpu):
        assert pod["spec"]["priorityClassName"] == "system-node-critical" and len(pod["spec"]["containers"]) == 1
        assert (pod["metadata"]["labels"]["tier"], pod["metadata"]["labels"]["nli-dist/job"]) == ("batch", "mine")
        assert ("affinity" in pod["spec"]) == ("example.com/team" not in pod["metadata"]["annotations"]) == (pod is gpu)
        assert ("karpenter.sh/do-not-disrupt" in pod["metadata"]["annotations"]) == (pod in (head, submitter))
    assert "env" not in submitter["spec"]["containers"][0]

    (container,) = gpu["spec"]["containers"]
    variables = {each["name"]: each for each in container["env"]}
    assert {"RAY_USAGE_STATS_ENABLED", "HF_TOKEN"} <= variables.keys() and "AWS_EC2_METADATA_DISABLED" not in variables
    assert variables["NCCL_DEBUG"].keys() == {"name", "valueFrom"}
    assert {"name": "NCCL_DEBUG", "value": "WARN"} in cpu["spec"]["containers"][0]["env"]
    assert container["envFrom"] == [{"secretRef": {"name": "job"}}, {"configMapRef": {"name": "settings"}}]
    assert container["resources"]["limits"] == {"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": "1", "rdma/hca": 1}
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/dev/shm", "/scratch"]
    assert gpu["spec"]["volumes"][0]["emptyDir"] == {"medium": "Memory", "sizeLimit": "1Gi"}
    assert [each["key"] for each in gpu["spec"]["tolerations"]] == ["nvidia.com/gpu", "spot"]
    assert "The manifest holds the values of NCCL_DEBUG," in result[2]
    assert "k8s.patch.spec.containers: not applied" in dry_run(*TRAIN, PATCHES[0], "k8s.cluster=shared")[2]


def with_variable(name, value):
    return {"spec": {"containers": [{"name": "ray", "env": [{"name": name, "value": value}]}]}}


@pytest.mark.parametrize(
    "patch",
    [
        *(
            with_variable(name, "hunter2")
            for name in ("HF_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "WANDB_API_KEY")
        ),
        with_variable("HTTPS_PROXY", "http://me:hunter2@proxy:3128"),
        with_variable("DATABASE", "host=db password=hunter2"),
        with_variable("HUB", "hf_hunter2" + "a" * 27),
        with_variable("EXPANDED", "Login: hunter2-of-this-machine"),
        {"metadata": {"annotations": {"example.com/api-key": "hunter2"}}},
        {"spec": {"initContainers": [{"name": "a", "image": "b", "args": ["login", "--password=hunter2"]}]}},
    ],
)
def test_a_patch_that_holds_a_secret_is_refused(dry_run, monkeypatch, patch):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "hunter2-of-this-machine")
    for key in ("k8s.patch", "k8s.cpu_workers.patch"):
        code, out, err = dry_run(*TRAIN, f"{key}={json.dumps(patch)}")
        assert (code, out) == (2, "") and key in err and "hunter2" not in err


def test_a_setting_that_only_sounds_like_a_secret_is_accepted():
    for name, value in {
        "TOKENIZERS_PARALLELISM": "no",
        "NCCL_IB_PKEY": "0x7fff",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "AWS_WEB_IDENTITY_TOKEN_FILE": "/var/run/token",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/google/key.json",
        "HF_TOKEN": "$(HUB_TOKEN)",
        "HTTPS_PROXY": "http://proxy:3128",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
    }.items():
        assert K8sSection.parse({"patch": with_variable(name, value)}).patch == with_variable(name, value)


def test_settings_travel_as_data_and_secrets_do_not_travel(dry_run, monkeypatch):
    for name in ("AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD", "HF_TOKEN", "RAY_AUTH_TOKEN"):
        monkeypatch.setenv(name, "hunter2")
    text = 'it\'s "$HOME"; `id` $(id)\n[bold]é\\'
    result = dry_run(*TRAIN, f"mlflow.experiment={text}")
    assert recipe_of(manifest(result))["mlflow"]["experiment"] == text
    assert "hunter2" not in result[1] + json.dumps(recipe_of(manifest(result)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (TRAIN[:2], "output_dir=runs/ldcrn-snli is a path that only this machine can see"),
        ([*TRAIN, "data.test.hard=data/hard.jsonl"], "data.test.hard: data/hard.jsonl does not exist"),
        ([*TRAIN, "encoder=./my/encoder"], "encoder: There is no model in ./my/encoder"),
        ([*TRAIN, "data.cache_dir=cache"], "data.cache_dir=cache is a path that only this machine can see"),
        ([*TUNE, "tune.space.data.train={choice: [snli:train, mine.tsv]}"], "data.train: mine.tsv does not exist"),
        (
            [*TRAIN, "output_dir=/scratch/x", "k8s.volumes=[{source: {emptyDir: {}}, mount_path: /scratch}]"],
            "is a path that only",
        ),
        ([*TRAIN, "--name", "My_Job"], "cannot name a job"),
        ([*TRAIN, "--name", "a" * 48], "at most 47"),
        ([*TRAIN, "k8s.gpu_per_node=2"], "Did you mean 'k8s.gpus_per_node'?"),
        ([*TRAIN, "k8s.head.memory=8"], "not an amount of memory"),
        ([*TRAIN, "train.lr=-1"], "train.lr"),
        ([*TRAIN, "train.batch_size=4", "k8s.gpus_per_node=8"], "smaller than scale.workers=8"),
        ([*TRAIN, "--mlflow", "http://me:hunter2@mlflow"], "holds a login"),
        ([*TRAIN, "--mlflow", "http://$HOST:5000"], "which the cluster would alter"),
        ([*TRAIN, "k8s.patch={containers: []}"], "only the mappings `metadata` and `spec`"),
        ([*TRAIN, "k8s.patch={spec: {containers: [{name: ray-worker}]}}"], "Ray's is named 'ray'"),
        ([*TRAIN, "k8s.head.patch={spec: {containers: [{name: ray, $patch: delete}]}}"], "must keep the container"),
        ([*TRAIN, "k8s.patch={spec: {containers: [{env: []}]}}"], "each item of `containers` needs a `name`"),
        ([*TRAIN, "k8s.patch={spec: {containers: [{name: ray, env: {A: b}}]}}"], "`env` must be a list"),
        (
            [*TRAIN, "k8s.volumes=[{mount_path: /m, source: {csi: {volumeAttributes: {password: hunter2}}}}]"],
            "a secret",
        ),
        (["audit", "x"], "cannot be submitted"),
    ],
)
def test_checks_before_sending(dry_run, arguments, message):
    code, out, err = dry_run(*arguments)
    assert (code, out) == (2, "") and message in err and "hunter2" not in err


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("", "Set MLFLOW_TRACKING_URI"),
        ("sqlite:///mlflow.db", "on this machine"),
        ("http://localhost:5000", "on this machine"),
    ],
)
def test_the_cluster_must_be_able_to_reach_mlflow(dry_run, monkeypatch, uri, message):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    code, _, err = dry_run(*TRAIN)
    assert code == 2 and message in err


def test_an_unreachable_cluster_or_a_missing_kubeconfig_is_named(cli, dry_run):
    code, _, err = cli("submit", "--to", f"127.0.0.1:{free_port()}", *TRAIN)
    assert code == 1 and "Cannot reach the Ray cluster" in err
    code, _, err = cli("submit", "--to", "k8s", *TRAIN)
    assert code == 2 and "Cannot use the kubeconfig" in err
    assert cli("jobs", "list", "--to", "kubernetes")[0] == 2

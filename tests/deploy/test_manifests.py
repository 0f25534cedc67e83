"""The overlays, against a real API server."""

import base64
import json
import os
import re
import shutil
import subprocess
import tomllib
from importlib.metadata import version

import pytest
from kubernetes.utils import parse_quantity
from ruamel.yaml import YAML

from nli_dist.commands.submit.manifest import Size, ray_job
from nli_dist.commands.submit.payload import Payload
from nli_dist.config.k8s import K8sSection
from nli_dist.serving.settings import ServerSettings
from tests.support.kubernetes import OVERLAYS, build
from tests.support.servers import TOOLS, tool

pytestmark = pytest.mark.slow
ROOT = OVERLAYS.parents[1]


@pytest.fixture(scope="module", params=sorted(path.name for path in OVERLAYS.iterdir()))
def overlay(request):
    return OVERLAYS / request.param


def ray_groups(objects):
    spec = objects["RayCluster", "nli-dist"]["spec"]
    return {"head": spec["headGroupSpec"]} | {group["groupName"]: group for group in spec["workerGroupSpecs"]}


def serving_groups(objects):
    spec = objects["RayService", "serving"]["spec"]["rayClusterConfig"]
    return {"head": spec["headGroupSpec"], "worker": spec["workerGroupSpecs"][0]}


def templates(objects):
    found = {
        name: item["spec"]["template"] for (_, name), item in objects.items() if "template" in item.get("spec", {})
    }
    for kind, group in serving_groups(objects).items():
        group["template"]["metadata"]["labels"]["ray.io/node-type"] = kind  # as KubeRay does
        found[f"serving-{kind}"] = group["template"]
    return found | {name: group["template"] for name, group in ray_groups(objects).items()}


def test_the_api_server_accepts_the_overlay_strictly(kubernetes, overlay):
    apply = [
        "apply",
        "--server-side",
        "--force-conflicts",
        "--dry-run=server",
        "--validate=strict",
        "--warnings-as-errors",
    ]
    kubernetes.must(*apply, "-k", overlay)
    for key in (("RayCluster", "nli-dist"), ("RayService", "serving")):
        misspelt = build(overlay)[key]
        misspelt["spec"]["authOption"] = {}
        assert "authOption" in kubernetes.kubectl(*apply, "-f", "-", input=json.dumps(misspelt)).stderr


def test_the_rayservice_suits_kuberay_and_ray_serve(overlay):
    """The API server checks neither the text of Serve's config, nor the operator's own rules."""
    from ray.serve.schema import ServeDeploySchema

    objects = build(overlay)
    spec, groups = objects["RayService", "serving"]["spec"], serving_groups(objects)
    config = ServeDeploySchema.model_validate(YAML(typ="safe").load(spec["serveConfigV2"]))
    ((replica,),) = (application.deployments for application in config.applications)
    settings = ServerSettings.model_validate(config.applications[0].args)
    worker, cluster = groups["worker"], spec["rayClusterConfig"]
    assert settings.cpus == int(worker["rayStartParams"]["num-cpus"]) and not settings.allow_anonymous
    limits = [replica.autoscaling_config[f"{end}_replicas"] for end in ("min", "max")]
    assert limits == [worker["minReplicas"], worker["maxReplicas"]] and 2 <= limits[0] < limits[1]
    assert cluster["enableInTreeAutoscaling"] and cluster["authOptions"] == {"mode": "token"}
    assert cluster["rayVersion"] == objects["RayCluster", "nli-dist"]["spec"]["rayVersion"]
    assert "headService" not in groups["head"]
    for group in groups.values():
        port = {"name": "serve", "containerPort": config.http_options.port}
        assert port in group["template"]["spec"]["containers"][0]["ports"]


def test_every_pod_is_admitted_at_the_restricted_level(kubernetes, overlay):
    objects = build(overlay)
    specs = {name: template["spec"] for name, template in templates(objects).items()}
    # What their controllers add.
    specs["postgres"]["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
    autoscaler = objects["RayCluster", "nli-dist"]["spec"]["autoscalerOptions"]["securityContext"]
    specs["head"]["containers"].append({"name": "autoscaler", "image": "nli-dist", "securityContext": autoscaler})

    def create():
        pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": n}, "spec": s} for n, s in specs.items()]
        text = "\n".join(map(json.dumps, pods))
        return kubernetes.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", input=text)

    done = create()
    assert done.returncode == 0 and len(done.stdout.splitlines()) == len(specs), done.stderr
    specs["head"]["securityContext"]["runAsUser"] = 0
    assert 'violates PodSecurity "restricted' in create().stderr


def test_pods_have_probes_limits_and_this_versions_image(overlay):
    release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    image = f"nli-dist:{release}-{'cuda' if overlay.name == 'gpu' else 'cpu'}"
    for name, template in templates(build(overlay)).items():
        spec = template["spec"]
        assert all({"readinessProbe", "livenessProbe"} <= container.keys() for container in spec["containers"]), name
        for container in spec["containers"] + spec.get("initContainers", []):
            assert {"cpu", "memory"} <= container["resources"]["limits"].keys(), name
            assert container["image"] == image or name == "postgres", name


def test_ray_has_a_token_and_shared_memory_beyond_its_object_store(overlay):
    objects = build(overlay)
    spec, groups = objects["RayCluster", "nli-dist"]["spec"], ray_groups(objects)
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    assert set(groups) == {"head", "cpu", overlay.name} and groups["head"]["rayStartParams"]["num-cpus"] == "0"
    for group in groups.values():
        pod = group["template"]["spec"]
        mount = next(m["name"] for m in pod["containers"][0]["volumeMounts"] if m["mountPath"] == "/dev/shm")
        shm = next(volume["emptyDir"] for volume in pod["volumes"] if volume["name"] == mount)
        spare = parse_quantity(shm["sizeLimit"]) - int(group["rayStartParams"]["object-store-memory"])
        assert shm["medium"] == "Memory" and spare >= 2**30


def test_a_jobs_pods_have_every_setting_of_the_shared_clusters_pods():
    """Anything that is added to `k8s/base/ray.yaml` must reach jobs too, or be listed here as the cluster's own."""
    own = re.compile(r"\.(image|resources|envFrom|volumes|volumeMounts|serviceAccountName|MLFLOW_TRACKING_URI)\b")

    def settings(node, path=""):
        if isinstance(node, list) and all(isinstance(item, dict) and "name" in item for item in node):
            node = {item["name"]: item for item in node}
        if not isinstance(node, dict):
            return set() if own.search(path) else {(path, json.dumps(node, sort_keys=True))}
        return {found for key, value in node.items() for found in settings(value, f"{path}.{key}")}

    def generated(runs):
        return ray_job("job", Payload("tune", {}), {}, K8sSection(), Size(1, use_gpu=True, runs=runs))["spec"]

    shared, job = build(OVERLAYS / "gpu"), generated(runs=2)
    cluster = {("RayCluster", "nli-dist"): {"spec": job["rayClusterSpec"]}}
    for name, group in ray_groups(shared).items():
        wanted = settings(group["template"])
        assert len(wanted) > 20 and wanted - settings(ray_groups(cluster)[name]["template"]) == set(), name
    for key in ("authOptions", "autoscalerOptions.securityContext"):
        ours, theirs = (settings(objects["RayCluster", "nli-dist"]["spec"]) for objects in (cluster, shared))
        assert {each for each in theirs if each[0].startswith(f".{key}")} <= ours

    worker, submitter = ray_groups(shared)["cpu"]["template"]["spec"], job["submitterPodTemplate"]["spec"]
    for key in ("automountServiceAccountToken", "enableServiceLinks", "securityContext"):
        assert settings(worker[key]) <= settings(submitter[key])
    assert submitter["containers"][0]["securityContext"] == worker["containers"][0]["securityContext"]
    without_autoscaler = generated(runs=1)["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    assert without_autoscaler["automountServiceAccountToken"] is False


def test_a_worker_has_time_to_drain_and_the_head_is_not_evicted(overlay):
    objects = build(overlay)
    head, *workers = (group["template"] for group in ray_groups(objects).values())
    for worker in workers:
        (container,) = worker["spec"]["containers"]
        drain = next(int(each["value"]) for each in container["env"] if "DRAIN_TIMEOUT" in each["name"])
        assert 100 <= drain < worker["spec"]["terminationGracePeriodSeconds"] == 120
        assert not {"command", "args"} & container.keys()  # KubeRay's own command lets SIGTERM reach `ray start`
    assert head["metadata"]["annotations"] == {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }
    assert {"gcs-server", "dashboard"} <= {port["name"] for port in head["spec"]["containers"][0]["ports"]}


def test_the_api_server_refuses_to_evict_a_head_or_the_last_serving_worker(kubernetes):
    pods = templates(build(OVERLAYS / "cpu"))

    def evict(kind, labels):
        name, template = f"evicted-{kind}", pods[kind]
        metadata = {"name": name, "labels": template["metadata"]["labels"] | labels}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        kubernetes.must("create", "-f", "-", input=json.dumps(pod))
        ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
        kubernetes.must("patch", "pod", name, "--subresource=status", "--type=merge", "-p", json.dumps(ready))
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        route = f"/api/v1/namespaces/nli-dist/pods/{name}/eviction"
        done = kubernetes.kubectl("create", "--raw", route, "-f", "-", input=json.dumps(eviction))
        kubernetes.must("delete", "pod", name, "--ignore-not-found", "--force")
        return done

    # This is what the controller would write for one healthy pod.
    counts = {"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}
    status = json.dumps({"status": counts | {"disruptionsAllowed": 0}})
    for budget in ("nli-dist-head", "serving-head", "serving-workers"):
        kubernetes.must("patch", "pdb", budget, "--subresource=status", "--type=merge", "-p", status)
    shared = {"ray.io/cluster": "nli-dist"}
    for kind, labels in [("head", shared | {"ray.io/node-type": "head"}), ("serving-head", {}), ("serving-worker", {})]:
        assert "disruption budget" in evict(kind, labels).stderr, kind
    assert evict("cpu", shared | {"ray.io/node-type": "worker"}).returncode == 0


@pytest.mark.parametrize(
    ("cloud", "addresses"),
    [
        ("eks", {("169.254.170.23/32", 80), ("fd00:ec2::23/128", 80)}),
        ("gke", {("169.254.169.252/32", 988), ("169.254.169.254/32", 80)}),
        ("aks", set()),
    ],
)
def test_workload_identity_reaches_rays_pods_and_mlflow_and_no_others(kubernetes, tmp_path, cloud, addresses):
    site = shutil.copytree(ROOT / "k8s", tmp_path / "k8s") / "site"
    site.mkdir(exist_ok=True)
    (site / "kustomization.yaml").write_text(f"resources: [../overlays/gpu]\ncomponents: [../identity/{cloud}]\n")
    kubernetes.must("apply", "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "-k", site)
    objects = build(site)
    policies = [item for (kind, _), item in objects.items() if kind == "NetworkPolicy"]
    assert {policy["metadata"]["namespace"] for policy in policies} == {"nli-dist"}
    for name, template in templates(objects).items():
        labels, uses_bucket = template["metadata"]["labels"], not name.startswith(("postgres", "serving"))
        reached = {
            (peer["ipBlock"]["cidr"], port["port"])
            for policy in policies
            if policy["spec"]["podSelector"].get("matchLabels", {}).items() <= labels.items()
            for rule in policy["spec"].get("egress", [])
            for peer in rule.get("to", [])
            if "ipBlock" in peer
            for port in rule["ports"]
        }
        assert reached == (addresses if uses_bucket else set()), name
        assert ("azure.workload.identity/use" in labels) == (uses_bucket and cloud == "aks"), name
        assert (("ServiceAccount", template["spec"].get("serviceAccountName")) in objects) == uses_bucket, name


def test_secrets_can_be_made_without_a_key_for_the_bucket(kubernetes, tmp_path):
    names = [f"nli-dist-{name}" for name in ("postgres", "mlflow", "job", "serving", "serving-token")]
    path = f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(kubernetes.admin), "AWS_REGION": "eu-west-1"}
    script = ROOT / "k8s/create-secrets.sh"
    refused = subprocess.run([script], env=env, capture_output=True, text=True)
    assert refused.returncode == 1 and "--no-keys" in refused.stderr
    try:
        personal = {"AWS_ACCESS_KEY_ID": "mine", "AWS_SECRET_ACCESS_KEY": "mine"}
        subprocess.run([script, "--no-keys"], env=env | personal, check=True, capture_output=True)
        stored = json.loads(kubernetes.must("get", "secrets", *names, "--output=json"))["items"]
        assert not any(personal.keys() & secret["data"].keys() for secret in stored)
        assert base64.b64decode(stored[2]["data"]["AWS_DEFAULT_REGION"]) == b"eu-west-1"
    finally:
        kubernetes.must("delete", "secret", "--ignore-not-found", *names)


def test_network_policies_allow_the_needed_connections_and_no_others(overlay):
    """Reads the policies as a network plugin would: a connection needs leave to go out and leave to come in."""
    objects = build(overlay)
    policies = [item["spec"] for (kind, _), item in objects.items() if kind == "NetworkPolicy"]
    home, of_jobs = {"kubernetes.io/metadata.name": "nli-dist"}, {"app.kubernetes.io/part-of": "nli-dist"}
    operator = {"app.kubernetes.io/component": "kuberay-operator"}
    pods = {name: (home, template["metadata"]["labels"]) for name, template in templates(objects).items()} | {
        "job": (home, of_jobs),
        "neighbour": (home, {}),
        "operator": ({"kubernetes.io/metadata.name": "ray-system"}, operator),
        "client": ({"nli-dist/client": "true"}, {}),
        "prometheus": ({"nli-dist/monitoring": "true"}, {}),
        "outside": ({}, of_jobs | operator),
    }

    def matches(selector, labels):
        return selector.get("matchLabels", {}).items() <= labels.items()

    def is_peer(peer, namespace, labels):
        in_namespace = matches(peer.get("namespaceSelector", {"matchLabels": home}), namespace)
        return in_namespace and matches(peer.get("podSelector", {}), labels)

    def allows(name, direction, key, other, port):
        namespace, labels = pods[name]
        return namespace != home or any(
            (key not in rule or any(is_peer(peer, *pods[other]) for peer in rule[key]))
            and ("ports" not in rule or port in [entry["port"] for entry in rule["ports"]])
            for policy in policies
            if matches(policy["podSelector"], labels)
            for rule in policy.get(direction, [])
        )

    def sources(target, port):
        return {
            name
            for name in pods
            if allows(name, "egress", "to", target, port) and allows(target, "ingress", "from", name, port)
        }

    default = objects["NetworkPolicy", "default"]["spec"]
    assert (default["podSelector"], default["policyTypes"]) == ({}, ["Ingress", "Egress"])
    ray, abroad = {*ray_groups(objects), "job"}, {"operator", "client", "prometheus", "outside"}
    for node in ray:
        assert sources(node, 8265) == ray | {"operator"}
        assert sources(node, 6379) == sources(node, 41234) == ray
    for name, group in ray_groups(objects).items():
        ports = {port["name"]: port["containerPort"] for port in group["template"]["spec"]["containers"][0]["ports"]}
        scraped = {key for key, port in ports.items() if "prometheus" in sources(name, port)}
        assert "metrics" in scraped and scraped == {key for key in ports if key.endswith("metrics")}
    serving = {"serving-head", "serving-worker"}
    assert sources("mlflow", 5000) == ray | serving | {"client"}
    assert sources("postgres", 5432) == {"mlflow"}
    assert sources("serving-worker", 8000) == serving | {"client", "prometheus"}
    assert sources("serving-head", 8265) == serving | {"operator"} and sources("serving-head", 6379) == serving
    assert sources("outside", 53) == set(pods)
    assert sources("outside", 443) == ray | {"mlflow", "serving-head"} | abroad
    assert sources("outside", 80) == abroad


def test_no_password_is_in_the_manifests(overlay):
    objects = build(overlay)
    assert "Secret" not in {kind for kind, _ in objects}
    settings = {k: v for (kind, _), item in objects.items() if kind == "ConfigMap" for k, v in item["data"].items()}
    names = list(settings) + re.findall(r"^(\w+) *=", settings["auth.ini"], re.MULTILINE)
    for template in templates(objects).values():
        for container in template["spec"]["containers"] + template["spec"].get("initContainers", []):
            names += [variable["name"] for variable in container["env"] if "value" in variable]
    assert not [name for name in names if re.search("password|secret|token|key", name, re.IGNORECASE)]
    assert not re.search(r"://[^/\s\"]*@", json.dumps(list(objects.values())))


def test_the_guides_own_overlay_sets_the_registry_and_the_bucket(tmp_path):
    text = re.search(r"```yaml\n(# k8s/site/.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
    shutil.copytree(ROOT / "k8s", tmp_path / "k8s")
    (tmp_path / "k8s/site").mkdir(exist_ok=True)
    (tmp_path / "k8s/site/kustomization.yaml").write_text(text.replace("BUCKET", "ours"))
    built = subprocess.check_output([tool("kustomize"), "build", tmp_path / "k8s/site"], text=True)
    assert {image.split(":")[0] for image in re.findall(r"image: (\S+)", built)} == {"REGISTRY/nli-dist", "postgres"}
    assert "s3://ours/mlflow" in built and "BUCKET" not in built


def test_the_vm_launchers_config_passes_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(YAML(typ="safe").load(ROOT / "cluster/gpu-vms.yaml"))
    validate_config(config)
    assert config["auth_mode"] == "token" and config["head_setup_commands"] == config["worker_setup_commands"] == []
    assert config["docker"]["image"].endswith(f":{version('nli-dist')}-cuda")

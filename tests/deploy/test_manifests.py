"""The overlays, against a real API server."""

import json
import re
import shutil
import subprocess
import tomllib
from importlib.metadata import version

import pytest
from kubernetes.utils import parse_quantity
from ruamel.yaml import YAML

from tests.support.kubernetes import OVERLAYS, build
from tests.support.servers import tool

pytestmark = pytest.mark.slow
ROOT = OVERLAYS.parents[1]


@pytest.fixture(scope="module", params=sorted(path.name for path in OVERLAYS.iterdir()))
def overlay(request):
    return OVERLAYS / request.param


def ray_groups(objects):
    spec = objects["RayCluster", "nli-dist"]["spec"]
    return {"head": spec["headGroupSpec"]} | {group["groupName"]: group for group in spec["workerGroupSpecs"]}


def templates(objects):
    found = {
        name: item["spec"]["template"] for (_, name), item in objects.items() if "template" in item.get("spec", {})
    }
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
    cluster = build(overlay)["RayCluster", "nli-dist"]
    cluster["spec"]["authOption"] = {}
    assert "authOption" in kubernetes.kubectl(*apply, "-f", "-", input=json.dumps(cluster)).stderr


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
    ray, abroad = {*ray_groups(objects), "job"}, {"operator", "client", "outside"}
    for node in ray:
        assert sources(node, 8265) == ray | {"operator"}
        assert sources(node, 6379) == sources(node, 41234) == ray
    assert sources("mlflow", 5000) == ray | {"serving", "client"}
    assert sources("postgres", 5432) == {"mlflow"}
    assert sources("serving", 8000) == {"client"}
    assert sources("outside", 53) == set(pods)
    assert sources("outside", 443) == ray | {"mlflow"} | abroad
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

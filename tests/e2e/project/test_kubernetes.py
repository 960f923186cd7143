"""The manifests, against Kubernetes' own schema; and what they run, run without a cluster."""

import os
import subprocess
from contextlib import closing

import kubernetes_validate
import pytest
import yaml

from containers import PYTHON, container, needs_namespaces
from harness import ROOT

FOLDER = ROOT / "etc/kubernetes"
RELEASES = ["1.25", "1.37"]  # the oldest and newest that the package has


def load():
    documents = (each for path in FOLDER.iterdir() for each in yaml.safe_load_all(path.read_text()))
    return {document["kind"]: document for document in documents}


def pod_spec(document):
    return document["spec"].get("template", document)["spec"]


def host_mounts(spec, member):
    """The host's paths, by the container's."""
    volumes = {each["name"]: each.get("hostPath", {}).get("path") for each in spec["volumes"]}
    return {each["mountPath"]: volumes[each["name"]] for each in member["volumeMounts"]}


@pytest.mark.parametrize("release", RELEASES)
def test_each_document_fits_the_schema(release):
    documents = load()

    assert set(documents) == {"Namespace", "Service", "DaemonSet", "Pod"}
    for document in documents.values():
        kubernetes_validate.validate(document, release, strict=True)


@pytest.mark.parametrize(("field", "value"), [("hostPid", True), ("hostPID", "yes")])
def test_the_schema_refuses_a_wrong_field(field, value):
    document = load()["DaemonSet"]
    pod_spec(document)[field] = value

    with pytest.raises(kubernetes_validate.ValidationError, match=f"{field}|{value}"):
        kubernetes_validate.validate(document, RELEASES[-1], strict=True)


def test_the_daemon_is_what_the_driver_lets_look_without_claiming():
    spec = pod_spec(load()["DaemonSet"])
    (daemon,) = spec["containers"]

    assert (spec["hostPID"], spec.get("hostUsers", True)) == (True, True)
    assert daemon["securityContext"].items() >= {("privileged", True), ("runAsUser", 0)}
    assert not any(path.startswith(("/sys", "/dev")) for path in host_mounts(spec, daemon))
    assert all(set(each) <= {"cpu", "memory"} for each in daemon["resources"].values())
    assert not any("CLAIM" in each["name"] or "ASCEND" in each["name"] for each in daemon["env"])


def test_the_images_are_of_this_version(prefix):
    spec = pod_spec(load()["DaemonSet"])
    version = subprocess.check_output([prefix / "bin/npuprof", "--version"], text=True).split()[1]

    images = {each["image"] for each in spec["initContainers"] + spec["containers"]}
    assert images == {f"npuprof:{version}"}


def test_the_daemon_takes_its_arguments_and_answers_the_probes(start_daemon, prefix, tmp_path):
    (member,) = pod_spec(load()["DaemonSet"])["containers"]
    folder = next(each["mountPath"] for each in member["volumeMounts"] if each["name"] == "token")
    arguments = [word.replace(folder, str(tmp_path)) for word in member["args"]]
    (tmp_path / "token").write_text("0123456789abcdef" * 4)
    (tmp_path / "empty").touch()
    check = [prefix / "bin/npuprofd", "--check", "--config", tmp_path / "empty"]
    subprocess.run([*check, *arguments], check=True)

    daemon = start_daemon(args=[*arguments, "--listen", "127.0.0.1:0"])
    for probe in ("readinessProbe", "livenessProbe"):
        path = member[probe]["httpGet"]["path"]
        assert daemon.request("GET", path, headers={"Host": "192.0.2.7:9910"}).status == 200


@needs_namespaces
def test_the_engines_pod_loads_the_agent_that_the_daemons_installs(daemon, start_agent, tmp_path):
    daemons, engines = (pod_spec(load()[kind]) for kind in ("DaemonSet", "Pod"))
    (installer,), (engine,) = daemons["initContainers"], engines["containers"]
    node = {host_mounts(daemons, daemons["containers"][0])["/run/npuprof"]: daemon.socket.parent}
    node["/opt/npuprof"] = tmp_path / "opt"
    (tmp_path / "opt/npuprof-0.0.1.dist-info").mkdir(parents=True)

    def install(root):
        mounts = {inner: node[outer] for inner, outer in host_mounts(daemons, installer).items()}
        mounts["/image"] = daemon.prefix / "lib/npuprof"
        command = [word.replace("/usr/lib/npuprof", "/image") for word in installer["command"]]
        subprocess.run([*container(tmp_path / root, mounts, uid=0), *command], check=True)
        return (tmp_path / "opt/npuprof/_agent.abi3.so").open()

    with closing(install("first")) as old:
        mounts = {inner: node[outer] for inner, outer in host_mounts(engines, engine).items()}
        wrapper = container(
            tmp_path / "engine", mounts, setup="mount -o remount,bind,ro run/npuprof"
        )
        wrapper += [
            "env",
            "-i",
            "PYTHONPATH=/cann",
            *engine["args"][: engine["args"].index("vllm")],
        ]
        agent = start_agent(daemon, wrapper=[*wrapper, "sh", "-c", f'exec {PYTHON} "$@"'])
        daemon.wait_for_agents(1)
        install("upgrade").close()

        assert os.fstat(old.fileno()).st_nlink == 0
    assert agent.run("result = os.environ['PYTHONPATH']") == "/opt/npuprof:/cann"
    assert len(list((tmp_path / "opt").glob("*.dist-info"))) == 1
    assert os.access(tmp_path / "opt/mindie/link-drop-in", os.X_OK)

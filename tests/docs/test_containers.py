"""The manifests of the guide to containers are valid and agree with each other. tests/test_install.py runs them."""

import kubernetes_validate
import yaml

from agentkit.settings import NAMES, Settings
from tests.docs.pages import example
from tests.docs.test_commands import commands_in

SECRET = example("containers.md", "kind: Secret")
JOB = example("containers.md", "kind: Job")
SERVERS = example("containers.md", "kind: Deployment")
APPLY = example("containers.md", "kubectl apply")


def manifests():
    """By their kinds and names."""
    documents = (document for block in (SECRET, JOB, SERVERS) for document in yaml.safe_load_all(block.code))
    return {f"{document['kind']}/{document['metadata']['name']}": document for document in documents}


def pod_of(name):
    return manifests()[name]["spec"]["template"]


def container_of(name):
    [container] = pod_of(name)["spec"]["containers"]
    return container


def variables_of(name):
    """Those that Kubernetes would give the container."""
    container, variables = container_of(name), {}
    for source in container["envFrom"]:
        variables |= manifests()[f"Secret/{source['secretRef']['name']}"]["stringData"]
    return variables | {entry["name"]: entry["value"] for entry in container.get("env", ())}


def test_the_manifests_fit_the_schema_of_the_oldest_kubernetes_that_the_guide_names():
    assert [kubernetes_validate.validate(each, "1.30", strict=True) for each in manifests().values()] == ["1.30"] * 5


def test_the_service_leads_to_the_api_alone():
    service = manifests()["Service/my-agent"]["spec"]

    assert service["selector"] == pod_of("Deployment/my-agent-api")["metadata"]["labels"]
    assert not service["selector"].items() <= pod_of("Deployment/my-agent-worker")["metadata"]["labels"].items()


def test_each_pod_has_real_settings_and_time_to_drain():
    for name in ("Deployment/my-agent-api", "Deployment/my-agent-worker"):
        variables = variables_of(name)
        drain = float(variables.get("AGENTKIT_DRAIN_TIMEOUT", Settings().drain_timeout))
        pause = container_of(name).get("lifecycle", {}).get("preStop", {}).get("sleep", {}).get("seconds", 0)

        assert {variable.removeprefix("AGENTKIT_").lower() for variable in variables} <= NAMES
        assert pod_of(name)["spec"]["terminationGracePeriodSeconds"] >= pause + drain + 5


def test_the_commands_name_the_files_and_the_job_of_the_guide():
    commands = list(commands_in(APPLY.code))
    applied = [words[-1] for words in commands if words[1] == "apply"]

    assert applied == [block.code.splitlines()[0].removeprefix("# ") for block in (SECRET, JOB, SERVERS)]
    assert {words[3] for words in commands if words[2] == "job"} == {yaml.safe_load(JOB.code)["metadata"]["name"]}

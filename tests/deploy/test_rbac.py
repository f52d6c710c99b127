"""`podsteward rbac`, and what a real API server makes of its output."""

import json

import pytest
import yaml

from podsteward.cli.main import main
from podsteward.stack import files, rbac


@pytest.fixture
def printed(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["rbac", *arguments])
        assert not stopped.value.code
        return list(yaml.safe_load_all(capsys.readouterr().out))

    return run


def test_by_default_it_prints_what_k8s_holds(printed):
    assert printed() == list(yaml.safe_load_all(files.REAPER_RBAC.read_text()))
    assert printed("--rooms", "rooms") == list(yaml.safe_load_all(files.ROOMS_RBAC.read_text()))
    assert printed("-o", "json")[0]["items"] == printed()


def test_another_stack_gets_its_own_names(printed):
    manifests = printed("--stack", "blue", "-n", "ci", "--cluster-reads", "--rooms", "arena")

    assert "podsteward:" not in json.dumps(manifests)
    assert {manifest["metadata"]["labels"]["podsteward/stack"] for manifest in manifests} == {"blue"}
    identities = [(one["kind"], one["metadata"].get("namespace"), one["metadata"]["name"]) for one in manifests]
    assert len(set(identities)) == len(identities)


@pytest.mark.parametrize("namespace", ["no", "123", "null"])
def test_a_namespace_that_looks_like_another_type_stays_text(printed, namespace):
    assert {manifest["metadata"]["namespace"] for manifest in printed("-n", namespace)} == {namespace}


@pytest.mark.parametrize("namespace", ["1e3", "0o7", "y", "n"])
def test_a_namespace_that_only_kubectl_would_misread_is_quoted(namespace):
    assert f"namespace: '{namespace}'" in rbac.as_yaml(rbac.manifests(namespaces=[namespace]))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["-n", "ci,previews"], "one flag for each"),
        (["--rooms", "Arena"], '--rooms: "Arena" is not a namespace'),
        (["--stack", "a b"], "is not a stack name"),
        (["--stack", "system"], "reserved"),
        (["--cluster-reads"], "give --namespace too"),
    ],
)
def test_bad_input_prints_no_manifest(capsys, arguments, complaint):
    with pytest.raises(SystemExit) as stopped:
        main(["rbac", *arguments])

    output = capsys.readouterr()
    assert (stopped.value.code, output.out) == (2, "")
    assert complaint in output.err


def who_may(sandbox, verb, resource, namespace=""):
    stack = sandbox.stack
    groups = {key: stack.groups.get(function.role, ()) for key, function in stack.functions.items()}
    return {key for key in groups for group in groups[key] if sandbox.kube.allows(group, verb, resource, namespace)}


def test_cycles_cannot_change_pods_and_rooms_need_a_grant(sandbox):
    sandbox.grant_rooms("arena")

    assert who_may(sandbox, "create", "pods", "arena") == {"add_executor"}
    assert who_may(sandbox, "create", "pods", "default") == set()
    assert who_may(sandbox, "delete", "pods", "arena") == {"remove_executor"}
    assert who_may(sandbox, "create", "pods/eviction", "default") == {"remove_executor"}
    assert who_may(sandbox, "patch", "pods", "arena") == {"rooms_api", "management_api", "upkeep"}
    assert who_may(sandbox, "patch", "pods", "default") == set()
    assert "rooms_api" not in who_may(sandbox, "list", "pods", "arena") | who_may(sandbox, "get", "pods", "default")
    assert "health_controller" in who_may(sandbox, "list", "pods", "arena") - who_may(
        sandbox, "list", "pods", "default"
    )
    assert who_may(sandbox, "list", "secrets", "arena") == set()


@pytest.mark.parametrize("cluster_reads", [False, True])
def test_namespaced_rights_end_at_the_namespace(sandbox, namespace, cluster_reads):
    sandbox.set_rbac(rbac.manifests(namespaces=[namespace], cluster_reads=cluster_reads))

    assert who_may(sandbox, "list", "pods", namespace) == {"reaper", "remove_executor"}
    assert who_may(sandbox, "list", "pods") == who_may(sandbox, "delete", "pods", "default") == set()
    assert who_may(sandbox, "list", "nodes") == ({"reaper", "remove_executor"} if cluster_reads else set())

"""`import` of the descheduler's files, as people keep them."""

import json
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from podsteward.documents.importers.installation import Installation, parse_interval
from podsteward.documents.importers.policies import import_files
from podsteward.documents.parsing import RawDocument
from podsteward.model.errors import BadInput
from podsteward.rules.reaper.schedule import parse_schedule
from tests.support.cli import podsteward
from tests.support.descheduler import document, profile, rows
from tests.support.pods import CASES, ROOT

PROFILES = [profile({"PodLifeTime": {"maxPodLifeTimeSeconds": 600}}, {"nodeFit": True})]
POLICY = document(*PROFILES)
VALUES = {"deschedulerPolicy": {"profiles": PROFILES}}
NIGHTLY = VALUES | {"schedule": "0 3 * * *", "timeZone": "Europe/Berlin"}
DRY = {"cmdOptions": {"v": 3, "dry-run": True}}
DEFAULT, AT_NIGHT = "*/2 * * * *", "CRON_TZ=Europe/Berlin 0 3 * * *"
ACCOUNT = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "descheduler"}}


def named(kind, name="descheduler", namespace="kube-system", **parts):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, **parts}


def flux(values, version="0.33.0", namespace="kube-system", **spec):
    chart = {"spec": {"chart": "descheduler", "version": version}}
    return named("HelmRelease", namespace=namespace, spec={"chart": chart, "values": values, **spec})


def argo(**helm):
    return named("Application", spec={"source": {"chart": "descheduler", "targetRevision": "0.33.0", "helm": helm}})


def config_map(policy=POLICY, **metadata):
    return named("ConfigMap", data={"policy.yaml": yaml.safe_dump(policy)}, **metadata)


def pod_template(*arguments, image="registry.k8s.io/descheduler/descheduler:v0.33.0", mounts="descheduler"):
    container = {"name": "main", "image": image, "args": ["--policy-config-file", "/d/policy.yaml", *arguments]}
    return {"template": {"spec": {"containers": [container], "volumes": [{"configMap": {"name": mounts}}]}}}


def cron_job(*arguments, namespace="kube-system", mounts="descheduler", **spec):
    template = {"spec": pod_template(*arguments, mounts=mounts)}
    return named("CronJob", namespace=namespace, spec={"schedule": "0 3 * * *", "jobTemplate": template} | spec)


def deployment(*arguments, **spec):
    return named("Deployment", spec=pod_template(*arguments) | spec)


def old(strategies, **top):
    return {"apiVersion": "descheduler/v1alpha1", "kind": "DeschedulerPolicy", "strategies": strategies, **top}


def on(**params):
    return {"enabled": True, "params": params}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*documents, **other_files):
        files = {"in.yaml": documents} | {f"{name}.yaml": [data] for name, data in other_files.items()}
        for name, content in files.items():
            (tmp_path / name).write_text(yaml.safe_dump_all(content, sort_keys=False))
        ran = podsteward("import", *(word for name in files for word in ("-f", name)))
        ran.documents = list(yaml.safe_load_all(ran.out))
        if ran.documents:
            (tmp_path / "out.yaml").write_text(ran.out)
            assert podsteward("validate", "-f", "out.yaml").status == 0
        return ran

    return run


BACKUP = named(
    "CronJob", "backup", spec={"jobTemplate": {"spec": {"template": {"spec": {"containers": [{"image": "b"}]}}}}}
)
OWNED_JOB = named("Job", spec=pod_template())
OWNED_JOB["metadata"]["ownerReferences"] = [{"kind": "CronJob"}]
HELD = {"valuesFrom": [{"kind": "ConfigMap", "name": "more"}]}
KEPT = rows(
    values=([VALUES], DEFAULT, False),
    values_with_kind=([VALUES | {"kind": "CronJob"}], DEFAULT, False),
    nightly=([NIGHTLY], AT_NIGHT, False),
    dry=([NIGHTLY | DRY], AT_NIGHT, True),
    dry_without_a_value=([VALUES | {"cmdOptions": {"dry-run": None}}], DEFAULT, True),
    dry_as_yaml_1_1=([VALUES | {"cmdOptions": {"dry-run": "yes"}}], DEFAULT, True),
    dry_in_the_command=([VALUES | {"command": ["/bin/descheduler", "--dry-run"]}], DEFAULT, True),
    deployment_default=([NIGHTLY | {"kind": "Deployment"}], "@every 5m", False),
    interval=([VALUES | {"kind": "Deployment", "deschedulingInterval": "1h"}], "@every 1h", False),
    interval_of_no_cron_job=([NIGHTLY | {"deschedulingInterval": "1h"}], AT_NIGHT, False),
    subchart=([{"descheduler": NIGHTLY | DRY, "other": {"schedule": "@hourly"}}], AT_NIGHT, True),
    flux=([named("OCIRepository"), flux(NIGHTLY | DRY)], AT_NIGHT, True),
    flux_beside_another=(
        [flux(VALUES), named("HelmRelease", "db", spec={"values": {"suspend": True}})],
        DEFAULT,
        False,
    ),
    flux_from_config_map=(
        [flux(VALUES, **HELD), named("ConfigMap", "more", data={"values.yaml": json.dumps(DRY)})],
        DEFAULT,
        True,
    ),
    flux_image_from_a_secret=(
        [flux(VALUES, valuesFrom=[{"kind": "Secret", "targetPath": "image.tag"}])],
        DEFAULT,
        False,
    ),
    argo_object=([argo(valuesObject=NIGHTLY)], AT_NIGHT, False),
    argo_text=([argo(values=yaml.safe_dump(NIGHTLY | DRY))], AT_NIGHT, True),
    argo_parameters=(
        [
            argo(
                valuesObject=VALUES,
                parameters=[{"name": "cmdOptions.dry-run", "value": "true"}, {"name": "schedule", "value": "@daily"}],
            )
        ],
        "@daily",
        True,
    ),
    argo_sources=(
        [named("Application", spec={"sources": [{"ref": "v"}, argo(valuesObject=NIGHTLY)["spec"]["source"]]})],
        AT_NIGHT,
        False,
    ),
    rendered=([ACCOUNT, config_map(), BACKUP, cron_job(timeZone="Europe/Berlin")], AT_NIGHT, False),
    rendered_dry=([config_map(), cron_job("--dry-run")], "0 3 * * *", True),
    rendered_live=([config_map(), cron_job("--dry-run=false")], "0 3 * * *", False),
    a_switch_takes_no_word=([config_map(), cron_job("--dry-run", "false")], "0 3 * * *", True),
    in_a_script=([config_map(), cron_job("A=b /bin/descheduler --v 3 --dry-run")], "0 3 * * *", True),
    rendered_deployment=([config_map(), deployment("--descheduling-interval", "10m")], "@every 10m", False),
    kubectl_list=(
        [{"kind": "List", "items": [OWNED_JOB, cron_job("--dry-run=true"), config_map()]}],
        "0 3 * * *",
        True,
    ),
    large_list=(
        [{"kind": "List", "items": [cron_job(), config_map(), named("ConfigMap", "big", data={"a": "x" * 2**20})]}],
        "0 3 * * *",
        False,
    ),
    policy_beside_its_cron_job=([POLICY, cron_job()], "0 3 * * *", False),
    already_told=([POLICY | {"podsteward": {"schedule": "@hourly", "dryRun": False}}], "@hourly", False),
)


@pytest.mark.parametrize(("documents", "schedule", "dry_run"), KEPT)
def test_the_schedule_and_the_dry_run_are_kept(run, documents, schedule, dry_run):
    ran = run(*documents)
    assert ran.documents == [POLICY | {"podsteward": {"name": "descheduler", "schedule": schedule, "dryRun": dry_run}}]
    assert ran.err == ""


NAMED = rows(
    suspended=([VALUES | {"suspend": True}], True, "in.yaml:15: suspend: the CronJob is suspended"),
    suspended_manifest=([config_map(), cron_job(suspend=True)], True, "spec.suspend"),
    no_replica=([VALUES | {"kind": "Deployment", "replicas": 0}], True, "no replica runs"),
    no_replica_manifest=([config_map(), deployment("--descheduling-interval=5m", replicas=0)], True, "spec.replicas"),
    subchart_off=([{"descheduler": VALUES | {"enabled": False}}], True, "not installed"),
    runs_once=([config_map(), named("Job", spec=pod_template())], True, "it runs once"),
    values_from=([flux(VALUES, **HELD)], True, "spec.valuesFrom[0]: some values are held elsewhere"),
    target_path=(
        [flux(VALUES, valuesFrom=[{"kind": "Secret", "targetPath": "schedule"}])],
        True,
        "schedule is not kept",
    ),
    post_renderers=([flux(VALUES, postRenderers=[{"kustomize": {}}])], True, "postRenderers"),
    flux_suspended=([flux(VALUES, suspend=True)], True, "Flux does not apply"),
    value_files=([argo(valuesObject=VALUES, valueFiles=["prod.yaml"])], True, "valueFiles[0]"),
    list_parameter=(
        [argo(valuesObject=VALUES, parameters=[{"name": "deschedulerPolicy.profiles[0].name"}])],
        True,
        "not kept",
    ),
    both_forms=([argo(valuesObject=VALUES, values="suspend: true")], True, "valuesObject takes its place"),
    flux_variable=([flux(NIGHTLY | {"timeZone": "${ZONE}"})], True, '"${ZONE}" is held elsewhere'),
    pod_variable=([config_map(), cron_job("$(MORE)")], True, "held elsewhere"),
    default_profiles=([flux({"kind": "Deployment"})], True, "default profiles"),
    only_a_limit=([{"deschedulerPolicy": {"maxNoOfPodsToEvictTotal": 3}}], True, "default profiles"),
    bare_config_map=([ACCOUNT, config_map()], True, "schedule and dry run are not in its ConfigMap"),
    another_config_map=([config_map(), cron_job(mounts="other")], True, "it mounts other"),
    patched=([config_map(), cron_job(), named("CronJob", spec={"suspend": True})], True, "may change descheduler"),
    kustomized=(
        [flux(VALUES), {"kind": "Kustomization", "patches": [{"path": "dry.yaml"}]}],
        True,
        "patches: this may",
    ),
    inline_values=(
        [VALUES, {"kind": "Kustomization", "helmCharts": [{"valuesInline": DRY}]}],
        True,
        "helmCharts: this may",
    ),
    application_set=([named("ApplicationSet", spec={"template": argo(valuesObject=VALUES)})], True, "generators"),
    secret_is_no_file=([flux(VALUES, valuesFrom=[{"kind": "Secret"}]), {"replicas": 2}], True, "held elsewhere"),
    other_values=([flux(VALUES, **HELD), {"replicas": 2}], True, "held elsewhere"),
    two_aliases=([{"one": VALUES, "two": VALUES}], True, "installed as one and two"),
    variable_in_policy=(
        [flux({"deschedulerPolicy": document(profile({"RemoveDuplicates": {"excludeOwnerKinds": ["${KIND}"]}}))})],
        True,
        "${KIND",
    ),
    profiles_in_an_older_chart=([flux(VALUES, "0.27.1")], True, "takes descheduler/v1alpha1"),
    strategies_from_oci=(
        [
            named(
                "HelmRelease",
                spec={
                    "chartRef": {"kind": "OCIRepository", "name": "descheduler"},
                    "values": {"deschedulerPolicy": {"strategies": {"RemoveDuplicates": on()}}},
                },
            )
        ],
        True,
        "takes descheduler/v1alpha2",
    ),
    misplaced_node_fit=(
        [cron_job(), old({"RemoveDuplicates": on(removeDuplicates={"nodeFit": True})})],
        False,
        "removeDuplicates.nodeFit: is left out",
    ),
    under_a_minute=([VALUES | {"kind": "Deployment", "deschedulingInterval": "30s"}], False, "at most once a minute"),
    between_minutes=([VALUES | {"kind": "Deployment", "deschedulingInterval": "90s"}], False, "becomes @every 2m"),
    dry_run_false=([VALUES | {"cmdOptions": {"dry-run": False}}], False, "older charts"),
    leftover_key=([cron_job(), config_map(POLICY | {"ignorePvcPods": True})], False, "belongs to the DefaultEvictor"),
    both_formats=([cron_job(), config_map(POLICY | {"strategies": {"RemoveDuplicates": on()}})], False, "left out"),
    default_strategies=(
        [flux({"deschedulerPolicy": {"strategies": {"RemoveDuplicates": on()}}}, "0.27.1")],
        False,
        "default strategies",
    ),
    strategies_in_a_later_chart=(
        [flux({"deschedulerPolicy": {"strategies": {"RemoveDuplicates": on()}}})],
        True,
        "may have ignored these",
    ),
)


@pytest.mark.parametrize(("documents", "dry_run", "says"), NAMED)
def test_what_cannot_be_kept_or_known_is_named(run, documents, dry_run, says):
    ran = run(*documents)
    assert [one["podsteward"]["dryRun"] for one in ran.documents] == [dry_run]
    assert says in ran.err


REFUSED = rows(
    no_policy=([cron_job()], "add its ConfigMap descheduler"),
    schedule=([VALUES | {"schedule": "nightly"}], "in.yaml:15: schedule: "),
    zone=([flux(NIGHTLY | {"timeZone": "Berlin"})], "spec.values.timeZone: "),
    switch=([VALUES | {"cmdOptions": {"dry-run": "maybe"}}], "cmdOptions.dry-run: "),
    misspelt=(
        [flux({"deschedulerPolicy": {"profiles": [], "nodeSelecter": "a"}})],
        "spec.values.deschedulerPolicy.nodeSelecter",
    ),
    values_as_text=([flux("suspend: true")], "spec.values: must be made of"),
    old_strategy=([old({"RemoveDuplicate": on()})], "did you mean RemoveDuplicates?"),
    old_parameter=(
        [old({"RemoveDuplicates": on(namespace={})})],
        "strategies.RemoveDuplicates.params.namespace: unknown",
    ),
    two_priorities=([old({"RemoveDuplicates": on(thresholdPriority=1, thresholdPriorityClassName="a")})], "keep one"),
    nothing=([ACCOUNT, BACKUP], "holds no descheduler"),
)


@pytest.mark.parametrize(("documents", "says"), REFUSED)
def test_a_refusal_names_the_place(run, documents, says):
    ran = run(*documents)
    assert (ran.status, ran.out) == (2, "")
    assert says in ran.err


def test_values_files_merge_as_in_helm_and_fill_in_for_a_release(run):
    assert run(NIGHTLY, prod={"suspend": True}).documents[0]["podsteward"]["dryRun"] is True
    (policy,) = run(argo(valueFiles=["v.yaml"], valuesObject={"schedule": "@daily"}), v=NIGHTLY).documents
    assert policy == POLICY | {
        "podsteward": {"name": "descheduler", "schedule": "CRON_TZ=Europe/Berlin @daily", "dryRun": False}
    }


def test_the_order_of_a_folder_is_not_taken_for_helm_s(run, tmp_path):
    run(
        argo(valueFiles=["$values/app/values.yaml", "values-prod.yaml"]),
        values=NIGHTLY,
        **{"values-prod": {"schedule": "@weekly"}},
    )
    (tmp_path / "out.yaml").unlink()
    assert "CRON_TZ=Europe/Berlin @weekly\n  dryRun: false" in podsteward("import", "-f", ".").out
    (tmp_path / "in.yaml").unlink()
    assert "dryRun: true" in podsteward("import", "-f", ".").out


def test_tools_of_one_name_in_two_namespaces_are_two_policies(run):
    other = document(profile({"RemoveDuplicates": {}}, {}))
    ran = run(
        config_map(namespace="a"),
        config_map(other, namespace="b"),
        cron_job("--dry-run", namespace="b"),
        cron_job(namespace="a"),
    )
    assert {one["podsteward"]["name"]: (one["profiles"], one["podsteward"]["dryRun"]) for one in ran.documents} == {
        "a-descheduler": (POLICY["profiles"], False),
        "b-descheduler": (other["profiles"], True),
    }


def test_a_release_and_its_patch_are_both_dry_runs(run):
    assert [one["podsteward"]["dryRun"] for one in run(flux(VALUES), flux(DRY)).documents] == [True, True]


def arguments_of(policy):
    return {one["name"]: {c["name"]: c.get("args", {}) for c in one["pluginConfig"]} for one in policy["profiles"]}


def test_v1alpha1_becomes_a_profile_for_each_enabled_strategy(run):
    scope = {"namespaces": {"exclude": ["db"]}, "labelSelector": {"matchLabels": {"a": "b"}}}
    thresholds = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
    lifetime = {"maxPodLifeTimeSeconds": 9, "podStatusPhases": ["Pending"], "states": ["PodInitializing"]}
    strategies = {
        "PodLifeTime": on(**scope, nodeFit=True, thresholdPriority=0, podLifeTime=lifetime),
        "LowNodeUtilization": on(**scope, nodeFit=True, nodeResourceUtilizationThresholds=thresholds),
        "RemovePodsViolatingTopologySpreadConstraint": on(
            includeSoftConstraints=True, thresholdPriorityClassName="high"
        ),
        "RemoveDuplicates": {"enabled": False, "stray": 1},
        "RemoveFailedPods": {"params": {}},
    }
    switches = {"evictLocalStoragePods": True, "ignorePvcPods": True}
    ran = run(old(strategies, **switches, maxNoOfPodsToEvictTotal=4, nodeSelector="a=b"))
    (policy,) = ran.documents

    assert (policy["maxNoOfPodsToEvictTotal"], policy["nodeSelector"]) == (4, "a=b")
    assert arguments_of(policy) == {
        "PodLifeTime": {
            "DefaultEvictor": switches | {"priorityThreshold": {"value": 0}},
            "PodLifeTime": scope | {"maxPodLifeTimeSeconds": 9, "states": ["Pending", "PodInitializing"]},
        },
        "LowNodeUtilization": {
            "DefaultEvictor": switches | {"nodeFit": True},
            "LowNodeUtilization": thresholds | {"evictableNamespaces": scope["namespaces"]},
        },
        "RemovePodsViolatingTopologySpreadConstraint": {
            "DefaultEvictor": switches | {"priorityThreshold": {"name": "high"}},
            "RemovePodsViolatingTopologySpreadConstraint": {"constraints": ["DoNotSchedule", "ScheduleAnyway"]},
        },
    }
    assert "nodeFit: is left out, since PodLifeTime ignores it" in ran.err
    assert "labelSelector: is left out, since LowNodeUtilization ignores it" in ran.err


def test_the_chart_s_thresholds_are_merged_in_since_fewer_would_evict_more(run):
    low = on(nodeResourceUtilizationThresholds={"thresholds": {"cpu": 30}})
    (policy,) = run({"deschedulerPolicy": {"strategies": {"LowNodeUtilization": low}}}).documents
    assert arguments_of(policy)["LowNodeUtilization"]["LowNodeUtilization"]["thresholds"] == {
        "cpu": 30,
        "memory": 20,
        "pods": 20,
    }


@pytest.mark.parametrize(
    "path", sorted((CASES / "descheduler" / "policies").iterdir())[::4], ids=lambda path: path.name
)
def test_a_policy_in_a_release_decides_as_it_does_alone(run, path):
    def verdicts(file):
        saved = "--snapshot", CASES / "cluster-1.json", "--now", "2026-12-25T09:30:00Z"
        return [
            (one["name"], one["verdict"])
            for one in podsteward("plan", "-f", file, *saved, "--all", "-o", "json").json["pods"]
        ]

    policy = {
        key: value for key, value in yaml.safe_load(path.read_text()).items() if key not in ("apiVersion", "kind")
    }
    run(flux({"deschedulerPolicy": policy}))
    assert verdicts("out.yaml") == verdicts(path) != []


@pytest.mark.parametrize("command", ["validate", "plan", "apply"])
@pytest.mark.parametrize(
    "data", [VALUES, VALUES | {"kind": "CronJob"}, flux(VALUES), argo(), cron_job(), ACCOUNT, {"kind": "List"}, old({})]
)
def test_other_commands_point_to_import(tmp_path, command, data):
    (tmp_path / "in.yaml").write_text(yaml.safe_dump(data))
    ran = podsteward(command, "-f", tmp_path / "in.yaml")
    assert ran.status == 2
    assert "`podsteward import" in ran.err


def test_the_example_release_imports_without_a_warning():
    ran = podsteward("import", "-f", ROOT / "examples" / "flux" / "descheduler.yaml")
    assert (yaml.safe_load(ran.out)["podsteward"]["dryRun"], ran.err) == (True, "")


def places(data, path=()):
    yield path
    for key, value in enumerate(data) if isinstance(data, list) else data.items() if isinstance(data, dict) else ():
        yield from places(value, (*path, key))


WHOLE = [
    [flux(NIGHTLY | DRY | {"command": ["a"]}, **HELD), named("ConfigMap", "more", data={"values.yaml": "a: b"})],
    [argo(valuesObject=VALUES, valueFiles=["a"], parameters=[{"name": "suspend", "value": "true"}])],
    [config_map(), cron_job("--dry-run", timeZone="UTC")],
    [old({"PodLifeTime": on(podLifeTime={"podStatusPhases": ["Pending"], "states": ["Running"]}, nodeFit=True)})],
    [{"deschedulerPolicy": {"strategies": {"LowNodeUtilization": on(nodeResourceUtilizationThresholds={})}}}],
]


@settings(max_examples=300)
@given(data=st.data())
def test_any_value_in_any_place_gives_a_policy_or_a_message(tmp_path_factory, data):
    documents = deepcopy(data.draw(st.sampled_from(WHOLE)))
    *path, key = data.draw(st.sampled_from([place for place in places(documents) if len(place) > 1]))
    holder = documents
    for step in path:
        holder = holder[step]
    holder[key] = data.draw(st.sampled_from([None, True, 0, 1.5, "", "text", [], [1], [{}], {}, {"a": None}]))
    (file := tmp_path_factory.getbasetemp() / "odd.yaml").write_text(yaml.safe_dump_all(documents))
    try:
        assert import_files([str(file)]).documents
    except BadInput as error:
        assert all("odd.yaml" in problem for problem in error.problems)


@given(st.integers(1, 7200))
def test_a_policy_is_never_due_sooner_than_its_interval(seconds):
    installation, start = Installation(RawDocument("a", {}), "a"), datetime(2027, 1, 1, tzinfo=UTC)
    installation.keep_schedule(installation.raw, [], parse_interval(f"{seconds}s"))
    schedule = parse_schedule(installation.schedule)
    minutes = next(n for n in count(1) if schedule.is_due(start + timedelta(minutes=n), start, start))
    assert seconds <= 60 * minutes < seconds + 60
    assert bool(installation.warnings) == (seconds != 60 * minutes)

"""The deployment files, checked by their own tools and against the settings that they use."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from loopguard.config import load
from tests.support.postgres import program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/loopguard"
SECRETS = dict.fromkeys(
    ("POSTGRES_PASSWORD", "LOOPGUARD_ADMIN_TOKEN", "GRAFANA_PASSWORD"), "m@de/up"
)


def run(name, *words, env=None):
    command = [program(name), *words]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def output(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def settings(monkeypatch):
    """The settings that the image gives, with these variables and this file."""

    def read(variables, config):
        image = re.findall(r"(LOOPGUARD_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text())
        monkeypatch.setattr(os, "environ", dict(image) | variables)
        return load(config)

    return read


def compose(env):
    flags = ["-f", DEPLOY / "compose.yaml", "--env-file", os.devnull]
    return run("docker-compose", *flags, "config", "--format", "json", env=env)


def test_compose_wires_the_four_services_together(settings):
    done = compose(SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    assert services.keys() == {"loopguard", "postgres", "prometheus", "grafana"}
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        bound = (v["source"] for v in service["volumes"] if v["type"] == "bind")
        assert all(Path(source).is_dir() for source in bound)
    found = settings(services["loopguard"]["environment"], DEPLOY / "config/loopguard.toml")
    assert (found.host, found.log_format) == ("0.0.0.0", "json")
    assert found.database == "postgresql://loopguard@postgres/loopguard" and found.budgets
    assert f"loopguard:{found.admin_port}" in (DEPLOY / "prometheus/prometheus.yml").read_text()


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_for_a_secret(missing):
    done = compose({name: value for name, value in SECRETS.items() if name != missing})
    assert done.returncode != 0 and missing in done.stderr


@pytest.mark.parametrize("monitored", ["true", "false"])
def test_helm_accepts_the_chart(monitored):
    values = ["--set", f"image.repository=loopguard,podMonitor.enabled={monitored}"]
    output("helm", "lint", "--strict", CHART, *values)
    rendered = output("helm", "template", "ours", CHART, *values)
    assert ("kind: PodMonitor" in rendered) == ("prometheus.io/scrape" not in rendered)
    assert ("kind: PodMonitor" in rendered) == (monitored == "true")


def test_the_chart_runs_several_replicas_with_the_given_config(settings, tmp_path):
    config = DEPLOY / "config/loopguard.toml"
    values = [
        "--set",
        "image.repository=loopguard,drainSeconds=90",
        "--set-file",
        f"config={config}",
    ]
    rendered = output("helm", "template", "ours", CHART, *values)
    assert "replicas: 3" in rendered and "terminationGracePeriodSeconds: 120" in rendered
    assert re.findall(r"path: (/\w+), port: admin", rendered) == ["/readyz", "/healthz", "/healthz"]
    mounted = tmp_path / "loopguard.toml"
    mounted.write_text(json.loads(re.search(r"loopguard\.toml: (.*)", rendered)[1]))
    variables = dict(re.findall(r'name: (LOOPGUARD_\w+), value: "?([^"}]+)', rendered))
    found = settings(variables, mounted)
    assert (found.drain_timeout, found.budgets[0].name) == (90, "everyone")


def rendered(values=""):
    text = output("helm", "template", "ours", CHART, "--set", f"image.repository=x,{values}")
    return {document["kind"]: document for document in yaml.safe_load_all(text)}


@pytest.mark.parametrize(
    ("values", "name", "is_made"),
    [
        ("", None, False),
        ("serviceAccount.name=bedrock", "bedrock", False),
        ("serviceAccount.create=true", "ours-loopguard", True),
    ],
)
def test_the_chart_takes_a_service_account(values, name, is_made):
    kinds = rendered(values)
    assert kinds["StatefulSet"]["spec"]["template"]["spec"].get("serviceAccountName") == name
    assert ("ServiceAccount" in kinds) == is_made


@pytest.mark.parametrize("persistent", [True, False])
def test_the_spool_is_on_a_volume_that_outlives_the_pod(persistent):
    spec = rendered("" if persistent else "spool.persistent=false")["StatefulSet"]["spec"]
    pod = spec["template"]["spec"]
    home = re.search(r"HOME=(\S+)", (DEPLOY / "Dockerfile").read_text())[1]
    [mount] = [each for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == home]
    claims = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates", [])]
    scratch = [volume["name"] for volume in pod["volumes"] if "emptyDir" in volume]
    assert (claims, scratch) == (([mount["name"]], []) if persistent else ([], [mount["name"]]))


def test_the_chart_asks_for_an_image():
    assert "Set image.repository" in run("helm", "template", CHART).stderr


def test_the_image_is_built_from_files_that_docker_is_given():
    copied = re.findall(r"^COPY (?!--from)(.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.M)
    allowed = re.findall(r"^!(.*?)/?$", (ROOT / ".dockerignore").read_text(), re.M)
    assert sorted(" ".join(copied).split()) == sorted(allowed)
    assert all((ROOT / name).exists() for name in allowed)


def test_systemd_accepts_the_unit(tmp_path):
    text = (DEPLOY / "systemd/loopguard.service").read_text()
    unit = tmp_path / "loopguard.service"
    unit.write_text(text.replace("/opt/loopguard/bin/loopguard", program("true")))
    done = run("systemd-analyze", "verify", "--man=no", unit)
    assert done.returncode == 0 and "loopguard.service" not in done.stderr, done.stderr

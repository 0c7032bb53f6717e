import re
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from stream_app.settings import load_settings

FOLDER = Path(__file__).parents[2] / "deploy/kubernetes"
KUSTOMIZATION = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())
RESOURCES = {
    resource["kind"]: resource
    for name in KUSTOMIZATION["resources"]
    for resource in yaml.safe_load_all((FOLDER / name).read_text())
}
POD = RESOURCES["Deployment"]["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
MOUNTS = {each["name"]: each["mountPath"] for each in CONTAINER["volumeMounts"]}
VERSION = "1.33"


@pytest.mark.parametrize("kind", RESOURCES)
def test_the_manifests_fit_kubernetes_schemas_which_refuse_a_misspelling(kind):
    resource = RESOURCES[kind]
    kubernetes_validate.validate(resource, VERSION, strict=True)
    misspelt = resource | {"spec": resource["spec"] | {"selecter": {}}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, VERSION, strict=True)


def test_the_worker_finds_valid_settings_and_is_probed_on_its_port():
    (file,) = KUSTOMIZATION["configMapGenerator"][0]["files"]
    variables = {each["name"]: each["value"] for each in CONTAINER["env"]}
    assert variables["STREAM_APP_CONFIG"] == f"{MOUNTS['settings']}/{file}"
    assert CONTAINER["ports"][0]["containerPort"] == load_settings(FOLDER / file, {}).http_port


def test_the_example_of_a_private_authority_lies_in_an_optional_volume(tmp_path):
    volumes = {each["name"]: each for each in POD["volumes"]}
    assert volumes.keys() == MOUNTS.keys()
    assert volumes["tls"]["secret"]["optional"]
    example = re.sub(r"^# (\w+ = )", r"\1", (FOLDER / "stream-app.toml").read_text(), flags=re.M)
    (tmp_path / "s.toml").write_text(example)
    assert Path(load_settings(tmp_path / "s.toml", {}).ssl_ca_file).parent == Path(MOUNTS["tls"])

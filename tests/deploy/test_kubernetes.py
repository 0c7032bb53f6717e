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
VERSION = "1.33"


@pytest.mark.parametrize("kind", RESOURCES)
def test_the_manifests_fit_kubernetes_schemas_which_refuse_a_misspelling(kind):
    resource = RESOURCES[kind]
    kubernetes_validate.validate(resource, VERSION, strict=True)
    misspelt = resource | {"spec": resource["spec"] | {"selecter": {}}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, VERSION, strict=True)


def test_the_worker_finds_valid_settings_and_is_probed_on_its_port():
    (container,) = RESOURCES["Deployment"]["spec"]["template"]["spec"]["containers"]
    (file,) = KUSTOMIZATION["configMapGenerator"][0]["files"]
    assert container["args"][-1] == f"{container['volumeMounts'][0]['mountPath']}/{file}"
    assert container["ports"][0]["containerPort"] == load_settings(FOLDER / file, {}).http_port

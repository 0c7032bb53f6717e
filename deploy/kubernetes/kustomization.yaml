apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - worker.yaml
# The generated name changes with the content, so a change of settings restarts the workers.
configMapGenerator:
  - name: stream-app
    files:
      - stream-app.toml
images:
  - name: stream-app
    newName: stream-app # your registry's name for the image built from deploy/Dockerfile
    newTag: 0.1.0

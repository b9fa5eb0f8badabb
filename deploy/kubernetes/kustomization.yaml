# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - autoscaling.yaml

images:
  - name: sqsflow
    newName: registry.example/sqsflow # the image that you built and pushed
    newTag: "1"

# Generated names carry a hash of the content, so an edit rolls the pods.
configMapGenerator:
  - name: sqsflow-config
    files: [sqsflow.yaml]
  - name: sqsflow-env
    literals:
      - AWS_REGION=us-east-1
      - TEMPORAL_ADDRESS=temporal-frontend.temporal:7233
      - TEMPORAL_NAMESPACE=default

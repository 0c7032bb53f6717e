apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-app
  labels: &labels
    app.kubernetes.io/name: stream-app
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # On SIGTERM a worker finishes its batch, commits its offsets and leaves the group.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: stream-app
          args: [worker]
          # A variable, so that commands run by `kubectl exec` have the settings too.
          env:
            - name: STREAM_APP_CONFIG
              value: /etc/stream-app/stream-app.toml
          # STREAM_APP_REDIS_URL, and any other secret, such as STREAM_APP_SASL_PASSWORD.
          envFrom:
            - secretRef:
                name: stream-app
          ports:
            - name: http
              containerPort: 6066
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # A worker uses one core, and holds the window of each model that it owns.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: settings
              mountPath: /etc/stream-app
              readOnly: true
            - name: tls
              mountPath: /etc/stream-app-tls
              readOnly: true
      volumes:
        - name: settings
          configMap:
            name: stream-app
        # A private certificate authority, and any client certificate. Pods start without it too.
        - name: tls
          secret:
            secretName: stream-app-tls
            optional: true
---
apiVersion: v1
kind: Service
metadata:
  name: stream-app
spec:
  selector:
    app.kubernetes.io/name: stream-app
  # A worker that is not ready can still say why, which is when the API is needed most.
  publishNotReadyAddresses: true
  ports:
    - name: http
      port: 6066
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-app
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-app

apiVersion: v1
kind: Service
metadata: { name: chordial }
spec:
  clusterIP: None
  publishNotReadyAddresses: true # Peers must find each other before they are ready.
  selector: { app: chordial }
  ports: [{ name: ring, port: 4000 }]
---
apiVersion: v1
kind: Service
metadata: { name: chordial-http }
spec:
  selector: { app: chordial }
  ports: [{ name: http, port: 8080 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: chordial }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: chordial } }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: chordial }
spec:
  serviceName: chordial
  replicas: 5
  podManagementPolicy: Parallel
  # A pod that comes back after a scale-down then joins as a new peer.
  persistentVolumeClaimRetentionPolicy: { whenScaled: Delete, whenDeleted: Retain }
  selector: { matchLabels: { app: chordial } }
  template:
    metadata: { labels: { app: chordial } }
    spec:
      securityContext: { runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: chordial
          image: your-registry/chordial
          env:
            - { name: CHORDIAL_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: CHORDIAL_ANNOUNCE, value: "/dns/$(CHORDIAL_NAME).chordial/tcp/4000" }
            - { name: CHORDIAL_JOIN, value: /secrets/ticket }
            - { name: CHORDIAL_TOKEN_FILE, value: /secrets/token }
          # Opening a large folder takes a while, and nothing answers meanwhile.
          startupProbe: { httpGet: { path: /healthz, port: 8080 }, periodSeconds: 2, failureThreshold: 300 }
          readinessProbe: { httpGet: { path: /readyz, port: 8080 } }
          # A restart mends no disk, so this does not ask /healthz.
          livenessProbe: { tcpSocket: { port: 8080 } }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        - { name: secrets, secret: { secretName: chordial } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 10Gi } } }

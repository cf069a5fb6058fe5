{{- /* A CA that lasts, so that a renewal never leaves the webhooks trusting another certificate than the pods serve. */}}
{{- if and (include "vl.hasController" .) .Values.controller.tls.certManager }}
{{- $name := include "vl.name" . }}
{{- $namespace := quote .Release.Namespace }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "vl.identity" (list $ "self-signed") | nindent 2 }}
  namespace: {{ $namespace }}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "vl.identity" (list $ "ca") | nindent 2 }}
  namespace: {{ $namespace }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  duration: 87600h
  secretName: {{ $name }}-ca
  privateKey: {rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "vl.identity" (list $ "ca") | nindent 2 }}
  namespace: {{ $namespace }}
spec: {ca: {secretName: {{ $name }}-ca}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "vl.identity" (list $ "controller") | nindent 2 }}
  namespace: {{ $namespace }}
spec:
  dnsNames: [{{ $name }}-controller.{{ .Release.Namespace }}.svc]
  secretName: {{ include "vl.tlsSecret" . }}
  issuerRef: {kind: Issuer, name: {{ $name }}-ca}
{{- end }}

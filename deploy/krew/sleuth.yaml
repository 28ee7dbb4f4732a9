# make dist fills in the version, the address and the checksums.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: sleuth
spec:
  version: "@VERSION@"
  homepage: https://github.com/nodesleuth/nodesleuth
  shortDescription: Say why a pod is stuck, and who holds a volume
  description: |
    Says why a pod waits for a volume, which nodes still use a volume, whether
    a detach is safe, and what is wrong across the fleet. It only reads.
  caveats: |
    Without the nodesleuth agent on the nodes, it gives only what the API shows.
    For shell completion, link kubectl_complete-sleuth to kubectl-sleuth, on your PATH.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: amd64}
      uri: "@URL@/kubectl-sleuth-@VERSION@-linux-amd64.tar.gz"
      sha256: "@SHA256-linux-amd64@"
      bin: kubectl-sleuth
    - selector:
        matchLabels: {os: linux, arch: arm64}
      uri: "@URL@/kubectl-sleuth-@VERSION@-linux-arm64.tar.gz"
      sha256: "@SHA256-linux-arm64@"
      bin: kubectl-sleuth
    - selector:
        matchLabels: {os: darwin, arch: amd64}
      uri: "@URL@/kubectl-sleuth-@VERSION@-darwin-amd64.tar.gz"
      sha256: "@SHA256-darwin-amd64@"
      bin: kubectl-sleuth
    - selector:
        matchLabels: {os: darwin, arch: arm64}
      uri: "@URL@/kubectl-sleuth-@VERSION@-darwin-arm64.tar.gz"
      sha256: "@SHA256-darwin-arm64@"
      bin: kubectl-sleuth
    - selector:
        matchLabels: {os: windows, arch: amd64}
      uri: "@URL@/kubectl-sleuth-@VERSION@-windows-amd64.tar.gz"
      sha256: "@SHA256-windows-amd64@"
      bin: kubectl-sleuth.exe

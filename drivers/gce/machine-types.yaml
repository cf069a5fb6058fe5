# Disks that a machine takes beside its boot disk. The figures are those of
# kubernetes-sigs/gcp-compute-persistent-disk-csi-driver at b560165c, and of Google's machine-family pages for metal,
# m4 and Hyperdisk. That custom shared-core types stop at 15 is inferred.

sharedCore:
  types: [f1-micro, g1-small, e2-micro, e2-small, e2-medium]
  custom: [e2-custom-micro*, e2-custom-small*, e2-custom-medium*]
  disks: 15
  tebibytes: 3

tebibytes: 257

# `disks` is one number, or maps "up to this many vCPUs" to a number; the last step also holds above itself.
# For a4x the size is in GPUs. `largeTebibytes` holds from 32 vCPUs. `hyperdiskBalanced` is where that disk type stops,
# for all shapes or for `hyperdiskShapes`.
families:
  a2: {disks: 127}
  a3: {disks: 127, hyperdiskBalanced: 31, hyperdiskShapes: [highgpu, megagpu, edgegpu]}
  a4: {disks: 127}
  a4x: {disks: {1: 63, 2: 127}, metal: 31}
  c2: {disks: 127}
  c2d: {disks: 127}
  c3: {disks: 127, metal: 15, hyperdiskBalanced: {8: 15, 9: 31}}
  c3d: {disks: 127, hyperdiskBalanced: {30: 15, 31: 31}}
  c4: {disks: {2: 7, 4: 15, 24: 31, 48: 63, 49: 127}, metal: 31, largeTebibytes: 512}
  c4a: {disks: {2: 7, 8: 15, 48: 31, 49: 63}, metal: 31, largeTebibytes: 512}
  c4d: {disks: {2: 3, 4: 7, 8: 15, 96: 31, 192: 63, 193: 127}, metal: 31, largeTebibytes: 512}
  custom: {disks: 127}
  e2: {disks: 127}
  g2: {disks: 127}
  m1: {disks: 127}
  m2: {disks: 127}
  m3: {disks: 127, hyperdiskBalanced: 31}
  m4: {disks: {16: 15, 64: 31, 112: 63, 113: 127}}
  n1: {disks: 127}
  n2: {disks: 127}
  n2d: {disks: 127}
  n4: {disks: {8: 15, 9: 31}}
  n4a: {disks: {8: 15, 9: 31}}
  n4d: {disks: {8: 15, 9: 31}}
  t2a: {disks: 127}
  t2d: {disks: 127}
  x4: {disks: 39, metal: 39}

# Applied by generate.py on top of DescribeInstanceTypes. The figures are those of
# kubernetes-sigs/aws-ebs-csi-driver at 429e202e, and for a1, dl1, f1 and p3 at 1a42de62. The interfaces of those four
# are from the copy of DescribeInstanceTypes in moto 5.0.28.

# Used where the API does not list the type: name, slots, kind, interfaces.
additions:
  - a1.medium,27,shared,2
  - a1.large,27,shared,3
  - a1.xlarge,27,shared,4
  - a1.2xlarge,27,shared,4
  - a1.4xlarge,27,shared,8
  - a1.metal,31,shared,8
  - dl1.24xlarge,28,shared,15
  - f1.2xlarge,39,xen,4
  - f1.4xlarge,39,xen,8
  - f1.16xlarge,39,xen,8
  - g4ad.xlarge,25,shared,2
  - g4ad.2xlarge,25,shared,2
  - g4ad.4xlarge,25,shared,3
  - g4ad.8xlarge,24,shared,4
  - g4ad.16xlarge,21,shared,8
  - p3.2xlarge,39,xen,4
  - p3.8xlarge,39,xen,8
  - p3.16xlarge,39,xen,8

# Dedicated types that the live API has called shared, as families by size.
dedicated:
  metal-24xl: [c8gb, c8gn, i7i, i7ie, i8ge, m8gb, m8gn, r8gb, r8gn]
  metal-48xl: [c8a, c8ib, c8id, c8in, c9g, c9gd, i7i, i7ie, i8g, i8ge, m8a, m8ib, m8id, m8idb, m8idn, m8in, m9g, m9gd,
               r8a, r8ib, r8id, r8idb, r8idn, r8in, x8i]
  metal-96xl: [c8ib, c8id, c8in, m8ib, m8id, m8idb, m8idn, m8in, r8ib, r8id, r8idb, r8idn, r8in, x8i]

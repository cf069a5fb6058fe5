# Applied by generate.py on top of DescribeInstanceTypes. The figures are those of
# kubernetes-sigs/aws-ebs-csi-driver at 429e202e.

# Used where the API does not list the type: name, slots, kind, interfaces.
additions:
  - a1.metal,31,shared,8
  - g4ad.xlarge,25,shared,2
  - g4ad.2xlarge,25,shared,2
  - g4ad.4xlarge,25,shared,3
  - g4ad.8xlarge,24,shared,4
  - g4ad.16xlarge,21,shared,8

# Dedicated types that the live API has called shared, as families by size.
dedicated:
  metal-24xl: [c8gb, c8gn, i7i, i7ie, i8ge, m8gb, m8gn, r8gb, r8gn]
  metal-48xl: [c8a, c8ib, c8id, c8in, c9g, c9gd, i7i, i7ie, i8g, i8ge, m8a, m8ib, m8id, m8idb, m8idn, m8in, m9g, m9gd,
               r8a, r8ib, r8id, r8idb, r8idn, r8in, x8i]
  metal-96xl: [c8ib, c8id, c8in, m8ib, m8id, m8idb, m8idn, m8in, r8ib, r8id, r8idb, r8idn, r8in, x8i]

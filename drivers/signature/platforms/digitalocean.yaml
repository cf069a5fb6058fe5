# From digitalocean/csi-digitalocean, whose driver says 7 unless told otherwise, and digitalocean/openapi issue 902.
version: 1
platform: DigitalOcean
driver: dobs.csi.digitalocean.com
dmi: {sys_vendor: DigitalOcean}
slots: 15
disks:
- {vendor: DO, model: Volume, idFrom: page83}  # The id is the volume's name, which is no part of its handle.

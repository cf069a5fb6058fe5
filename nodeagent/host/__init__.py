"""Reads the host: sysfs, udev and the kubelet's folder."""

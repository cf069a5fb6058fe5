"""Azure's data disks."""

from drivers.azure.driver import AzureDriver

__all__ = ["AzureDriver"]

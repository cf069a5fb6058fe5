"""Why a pod waits for a volume. diagnosis.py follows the volume, and the other modules each word a group of causes."""

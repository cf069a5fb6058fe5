"""The base of the errors of cluster access. It has a module of its own so that `--help` loads no client."""


class ClusterError(Exception):
    """The cluster could not be found, reached or read. The message says why, in a user's words."""

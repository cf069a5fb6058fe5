"""The tooling of the project: the demo, the benchmark, the release and the generated docs."""

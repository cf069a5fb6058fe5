# Any base with Python 3.11 or later, its venv module and libudev1.
ARG BASE=python:3.11-slim-bookworm

# Each pin in constraints.txt needs a wheel for amd64 and arm64, since the base has no compiler.
FROM ${BASE} AS build
# For example "--no-index --find-links=/wheels", to build with no network.
ARG PIP_OPTIONS=""
WORKDIR /source
COPY constraints.txt pyproject.toml README.md ./
COPY drivers drivers
COPY nodeagent nodeagent
# The root is read-only at run time, so Python cannot cache what it compiles. The standard library is compiled below.
RUN python3 -m venv /opt/volume-limits \
 && /opt/volume-limits/bin/pip install --no-cache-dir --no-compile ${PIP_OPTIONS} --constraint constraints.txt ".[aws,gce]" \
 && /opt/volume-limits/bin/pip uninstall --yes pip setuptools \
 && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/volume-limits/lib

FROM ${BASE}
COPY --from=build /opt/volume-limits /opt/volume-limits
ENV PATH=/opt/volume-limits/bin:/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin
# The last line fails the build on a base that has no libudev.
RUN python3 -m compileall -q -j 0 -x '/(tests?|site-packages)/' "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && python3 -c 'import pyudev; pyudev.Context()'
USER 65532:65532
ENTRYPOINT ["volume-limits"]

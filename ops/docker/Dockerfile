# From the repository's root: docker build -f ops/docker/Dockerfile -t meshnode .

FROM python:3.12-slim AS build
# For example: --build-arg 'EXTRAS=[semantic,a2a]'
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml README.md requirements-dev.txt ./
COPY meshnode meshnode
RUN python -m venv /opt/meshnode \
    && /opt/meshnode/bin/pip install --no-cache-dir --constraint requirements-dev.txt ".${EXTRAS}"

FROM python:3.12-slim
RUN useradd --uid 9077 --user-group --no-create-home --home-dir /var/lib/meshnode meshnode \
    && install -d -o meshnode -g meshnode -m 0700 /var/lib/meshnode /var/lib/meshnode-invite
COPY --from=build /opt/meshnode /opt/meshnode
COPY ops/docker/entrypoint.sh /usr/local/bin/meshnode-entrypoint
ENV PATH=/opt/meshnode/bin:$PATH MESHNODE_HOME=/var/lib/meshnode
USER 9077:9077
VOLUME /var/lib/meshnode
EXPOSE 9077 9078
HEALTHCHECK --interval=10s --timeout=10s --start-period=120s CMD ["meshnode", "status"]
CMD ["meshnode-entrypoint"]

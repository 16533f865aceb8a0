# Any glibc image with apt will do, if its python3 (or failing that, apt's) is 3.11 or newer.
ARG BASE_IMAGE=python:3.12-slim-bookworm

FROM ${BASE_IMAGE} AS base
# GitLab's shell runs as root, and flakefix starts the tests as another user.
USER root
RUN export DEBIAN_FRONTEND=noninteractive \
    && python=$(python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv) \
    && apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends ca-certificates git $python >/dev/null \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
COPY . /source
# The Agent SDK's wheel carries its command-line program, so Node.js is not needed.
RUN python3 -m venv /opt/flakefix && /opt/flakefix/bin/pip install --quiet --no-cache-dir '/source[agents]'

FROM build AS build-qa
RUN /opt/flakefix/bin/pip install --quiet --no-cache-dir '/source[qa]'

# For `flakefix qa`. It comes before `runtime`, so that the default target has no browser.
FROM base AS qa
LABEL org.opencontainers.image.title="flakefix-ci-qa" org.opencontainers.image.licenses="MIT"
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-liberation >/dev/null \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-qa /opt/flakefix /opt/flakefix
RUN ln -s /opt/flakefix/bin/flakefix /usr/local/bin/flakefix && chromium --version
ENTRYPOINT []
CMD ["flakefix", "qa", "--help"]

FROM base AS runtime
LABEL org.opencontainers.image.title="flakefix-ci" org.opencontainers.image.licenses="MIT"
COPY --from=build /opt/flakefix /opt/flakefix
# Only the command goes on the path: `python` and `pip` stay the project's, with none of flakefix's packages.
RUN ln -s /opt/flakefix/bin/flakefix /usr/local/bin/flakefix && flakefix --version
ENTRYPOINT []
CMD ["flakefix", "--help"]

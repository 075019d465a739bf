# swarm-hil on PX4's own SITL image. From the repository's root:
#   docker build -f docker/Dockerfile -t swarm-hil .
# The tag is pinned here alone. PX4's `latest` also moves to alpha releases.
ARG PX4_TAG=v1.18.0-beta1
FROM px4io/px4-sitl:${PX4_TAG}

# The image's own Python is too old, and only installs uv, which downloads the version in .python-version.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates make mosquitto python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY .python-version Makefile constraints.txt pyproject.toml README.md /src/
COPY hil /src/hil
COPY firmware_bridge /src/firmware_bridge
COPY scenarios /src/scenarios
COPY models /src/models
RUN UV_NO_CACHE=1 make -C /src install VENV=/opt/hil \
    && rm -rf /opt/hil-uv \
    && useradd --create-home pilot \
    && install -d -o pilot /work

USER pilot
ENV HOME=/home/pilot \
    PATH=/opt/hil/bin:$PATH \
    HIL_PX4=/opt/px4/bin/px4 \
    OPENBLAS_NUM_THREADS=1
WORKDIR /work
ENTRYPOINT ["hil"]
CMD ["doctor"]

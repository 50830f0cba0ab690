# simweb's own image: the server with its Redis, or a worker. See docs/deployment.md#in-a-container.
ARG BASE=debian:bookworm-slim
FROM $BASE

COPY requirements.txt /tmp/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates git openssh-client python3-venv redis-server tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/simweb \
    && /opt/simweb/bin/pip install --no-cache-dir --requirement /tmp/requirements.txt \
    && useradd --uid 1000 --create-home simweb \
    && install --directory --owner simweb /data

COPY . /src
RUN /opt/simweb/bin/pip install --no-cache-dir --constraint /tmp/requirements.txt '/src[kubernetes,postgres]' \
    && rm -rf /src /tmp/requirements.txt

ENV PATH=/opt/simweb/bin:/usr/local/bin:/usr/bin:/bin SIMWEB_DATA=/data
USER 1000
WORKDIR /data
EXPOSE 8000
CMD ["simweb", "up", "--bind", "0.0.0.0", "--no-worker"]

# The worker. From the repository's root: docker build -f deploy/Dockerfile -t stream-app .
# The full image has a compiler, for the kernel.
FROM python:3.11 AS build
WORKDIR /source
COPY pyproject.toml setup.py constraints.txt README.md LICENSE ./
COPY stream_app stream_app
# For a smaller image, name fewer extras or none: --build-arg EXTRAS=
ARG EXTRAS=avro,json-schema,mongodb,msk,protobuf
RUN python -m venv /opt/stream-app \
    && /opt/stream-app/bin/pip install --no-cache-dir --constraint constraints.txt \
    ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home stream-app
COPY --from=build /opt/stream-app /opt/stream-app
# A container's loopback is out of reach, so listen widely and choose the reach when publishing.
ENV PATH=/opt/stream-app/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    STREAM_APP_HTTP_HOST=0.0.0.0 \
    STREAM_APP_HTTP_PORT=6066
USER 10001
WORKDIR /home/stream-app
EXPOSE 6066
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD python -c "import sys, urllib.request as web; web.urlopen(sys.argv[1])" \
    "http://127.0.0.1:$STREAM_APP_HTTP_PORT/healthz"
ENTRYPOINT ["stream-app"]
CMD ["worker"]

# From the project's root: docker build -f deploy/Dockerfile -t loopguard .
FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY loopguard loopguard
RUN python3 -m venv /opt/loopguard \
    && /opt/loopguard/bin/pip install --no-cache-dir -c constraints.txt ".[postgres,bedrock,otel]" \
    && /opt/loopguard/bin/pip uninstall --yes pip

FROM python:3.12-slim
RUN useradd --uid 10001 --user-group --home-dir /data --create-home loopguard
COPY --from=build /opt/loopguard /opt/loopguard
ENV PATH=/opt/loopguard/bin:$PATH \
    HOME=/data \
    LOOPGUARD_HOST=0.0.0.0 \
    LOOPGUARD_LOG_FORMAT=json
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 4747 4748
HEALTHCHECK --interval=10s --start-period=30s CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4748); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["loopguard"]
CMD ["serve", "--require-key"]

# From the top of the repository: docker build -f docker/Dockerfile -t llmload:local .
FROM python:3.11-slim AS build
COPY . /src
RUN python -m venv /opt/llmload && /opt/llmload/bin/pip install --no-cache-dir /src

FROM python:3.11-slim
COPY --from=build /opt/llmload /opt/llmload
# A new volume mounted on /work/results takes this folder's owner.
RUN useradd --uid 10001 --create-home llmload && install -d -o llmload /work /work/results
USER 10001
WORKDIR /work
ENV PATH=/opt/llmload/bin:$PATH PYTHONUNBUFFERED=1
EXPOSE 8089
ENTRYPOINT ["llmload"]
CMD ["--help"]

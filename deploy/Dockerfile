# Build from the repository's root: docker build --file deploy/Dockerfile --tag polystate .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.txt README.md LICENSE ./
COPY requirements requirements
COPY core core
COPY client client
COPY coordinator coordinator
COPY workers workers
RUN python -m venv /opt/polystate \
 && /opt/polystate/bin/pip install --no-cache-dir --requirement requirements.txt

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home polystate && install --directory --owner polystate --mode 700 /data
COPY --from=build /opt/polystate /opt/polystate
ENV PATH=/opt/polystate/bin:$PATH POLYSTATE_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8470
CMD ["polystate", "serve", "--host", "0.0.0.0"]

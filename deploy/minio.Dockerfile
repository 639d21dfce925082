# MinIO has withdrawn its image, so this one holds the conda-forge build that the tests run on.
FROM python:3.12-slim AS build
WORKDIR /source
COPY requirements requirements
RUN pip install --no-cache-dir py-rattler==0.30.0 && python requirements/install_binaries.py /opt/tools compose

FROM python:3.12-slim
COPY --from=build /opt/tools/minio/bin/minio /usr/local/bin/minio

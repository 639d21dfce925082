# The whole stack on one host. Set POLYSTATE_ADMIN_TOKEN, POSTGRES_PASSWORD and MINIO_PASSWORD to random
# letters and digits, then: docker compose --file deploy/compose.yaml up --build
name: polystate

x-polystate: &polystate
  build: { context: .., dockerfile: deploy/Dockerfile }
  environment:
    POLYSTATE_ADMIN_TOKEN: ${POLYSTATE_ADMIN_TOKEN:?}
    POLYSTATE_DATABASE_URL: postgresql://polystate:${POSTGRES_PASSWORD:?}@postgres/polystate
    POLYSTATE_REDIS_URL: redis://redis/0
    POLYSTATE_STORAGE_URL: s3://polystate
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: polystate
    AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?}
    AWS_DEFAULT_REGION: us-east-1
  stop_grace_period: 30s

services:
  migrate:
    <<: *polystate
    command: [polystate, migrate]
    restart: on-failure
    depends_on:
      postgres: { condition: service_healthy }
      minio: { condition: service_started }
      redis: { condition: service_started }

  web:
    <<: *polystate
    restart: unless-stopped
    ports: ["127.0.0.1:8470:8470"] # put a TLS proxy in front of it
    healthcheck:
      test: [CMD, python, -c, "import requests; requests.get('http://127.0.0.1:8470/healthz').raise_for_status()"]
    depends_on:
      migrate: { condition: service_completed_successfully }

  worker:
    <<: *polystate
    command: [polystate, worker]
    restart: unless-stopped
    depends_on:
      migrate: { condition: service_completed_successfully }

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: polystate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=polystate]
      interval: 2s
      retries: 30

  redis:
    image: redis:7.4
    restart: unless-stopped
    command: [redis-server, --save, ""]

  minio:
    build: { context: .., dockerfile: deploy/minio.Dockerfile }
    platform: linux/amd64 # conda-forge has this release for no other
    restart: unless-stopped
    entrypoint: [sh, -c, "mkdir -p /data/polystate && exec minio server /data"] # the folder is the bucket
    environment:
      MINIO_ROOT_USER: polystate
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: [minio:/data]

volumes:
  postgres:
  minio:

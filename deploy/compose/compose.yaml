# Redis, PostgreSQL and two proxies. From the repository's root:
#
#   docker compose -f deploy/compose/compose.yaml up --build --wait
#   redis-cli -p 6380 -a example GET cache:shop:1
#   redis-cli -p 6381 -a example GET cache:shop:1
#
# A change in the database reaches both, with no DEL:
#
#   docker compose -f deploy/compose/compose.yaml exec postgres psql -U shops -c "UPDATE shop SET sold = 0 WHERE id = 1"
#
# The status pages are at http://127.0.0.1:9380/ and http://127.0.0.1:9381/.
name: herdgate

x-proxy: &proxy
  build: ../..
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Longer than drain_timeout.
  stop_grace_period: 15s
  # Two for each of limits.max_clients, and some to spare.
  ulimits:
    nofile: 32768
  environment:
    REDIS_PASSWORD: ${REDIS_PASSWORD:-example}
    DB_PASSWORD: ${DB_PASSWORD:-example}
  # The folder, not the file: an editor replaces the file, and a mount of it would keep the old one.
  volumes: ["./:/etc/herdgate:ro,z"]
  depends_on:
    redis: { condition: service_healthy }
    postgres: { condition: service_healthy }

services:
  proxy-1:
    <<: *proxy
    ports: ["127.0.0.1:6380:6380", "127.0.0.1:9380:9380"]

  proxy-2:
    <<: *proxy
    ports: ["127.0.0.1:6381:6380", "127.0.0.1:9381:9380"]

  redis:
    image: docker.io/library/redis:8
    # A proxy that listens beyond loopback, as it must in a container, refuses a Redis without a password.
    command: ["redis-server", "--save", "", "--requirepass", "${REDIS_PASSWORD:-example}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-example}
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 15

  postgres:
    image: docker.io/library/postgres:17
    # The proxies follow its change log. The limit keeps their slot from filling the disk while they are down.
    command: ["postgres", "-c", "wal_level=logical", "-c", "max_slot_wal_keep_size=1GB"]
    environment:
      POSTGRES_USER: shops
      POSTGRES_PASSWORD: ${DB_PASSWORD:-example}
    volumes: ["./shops.sql:/docker-entrypoint-initdb.d/shops.sql:ro,z"]
    healthcheck:
      # Over TCP, which opens only once the table is there.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "shops"]
      interval: 2s
      retries: 30

# A cluster on one Docker host: see docs/cluster.md. It needs WEFTLOG_ADMIN_TOKEN and WEFTLOG_NATS_TOKEN.
name: weftlog

x-nats: &nats
  image: nats:2.14-alpine
  restart: unless-stopped
  configs: [nats]
  environment:
    NATS_TOKEN: ${WEFTLOG_NATS_TOKEN:?set it to a long random word that starts with wl_}

x-bus: &bus
  WEFTLOG_NATS: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222
  WEFTLOG_NATS_MONITOR: http://nats-1:8222,http://nats-2:8222,http://nats-3:8222
  WEFTLOG_NATS_REPLICAS: "3"
  WEFTLOG_NATS_TOKEN: ${WEFTLOG_NATS_TOKEN}

x-role: &role
  build: .
  restart: unless-stopped
  stop_grace_period: 20s
  environment: *bus

x-gateway: &gateway
  <<: *role
  environment:
    <<: *bus
    WEFTLOG_ADMIN_TOKEN: ${WEFTLOG_ADMIN_TOKEN:?set it to a long random word}
  healthcheck:
    test: [CMD, node, -e, "fetch('http://127.0.0.1:4620/readyz').then((reply) => process.exit(reply.ok ? 0 : 1))"]
    interval: 10s
    start_period: 30s

services:
  nats-1:
    <<: *nats
    command: [--config, /nats, --name, nats-1]
    volumes: [nats-1:/data]
  nats-2:
    <<: *nats
    command: [--config, /nats, --name, nats-2]
    volumes: [nats-2:/data]
  nats-3:
    <<: *nats
    command: [--config, /nats, --name, nats-3]
    volumes: [nats-3:/data]
  orderer-1:
    <<: *role
    command: [orderer, --name, orderer-1]
    volumes: [orderer-1:/data]
  orderer-2:
    <<: *role
    command: [orderer, --name, orderer-2]
    volumes: [orderer-2:/data]
  storage-1:
    <<: *role
    command: [storage, --name, storage-1]
    volumes: [storage-1:/data]
  storage-2:
    <<: *role
    command: [storage, --name, storage-2]
    volumes: [storage-2:/data]
  storage-3:
    <<: *role
    command: [storage, --name, storage-3]
    volumes: [storage-3:/data]
  storage-4:
    <<: *role
    command: [storage, --name, storage-4]
    volumes: [storage-4:/data]
  gateway-1:
    <<: *gateway
    command: [gateway, --name, gateway-1]
    volumes: [gateway-1:/data]
    ports: ["127.0.0.1:4620:4620"]
  gateway-2:
    <<: *gateway
    command: [gateway, --name, gateway-2]
    volumes: [gateway-2:/data]
    ports: ["127.0.0.1:4621:4620"]

configs:
  nats:
    content: |
      port: 4222
      http_port: 8222
      no_fast_producer_stall: true
      authorization { token: $$NATS_TOKEN }
      jetstream { store_dir: "/data", sync_interval: always }
      cluster {
        name: weftlog
        port: 6222
        routes: ["nats://nats-1:6222", "nats://nats-2:6222", "nats://nats-3:6222"]
      }

volumes:
  nats-1:
  nats-2:
  nats-3:
  orderer-1:
  orderer-2:
  storage-1:
  storage-2:
  storage-3:
  storage-4:
  gateway-1:
  gateway-2:

# Four joined nodes on one host: docker compose -f ops/docker/compose.yaml up --build --wait
# node-1 founds the mesh, and leaves an invite for the others in a volume that only they share.
name: meshnode

x-node: &node
  build:
    context: ../..
    dockerfile: ops/docker/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-member: &member
  <<: *node
  depends_on:
    node-1: {condition: service_healthy}

# HTTP is plain, so it is published on the host's loopback only.
x-http: &http
  NODE_HTTP: 0.0.0.0:9078
  NODE_ALLOW_PLAIN_HTTP: "yes"

services:
  node-1:
    <<: *node
    environment:
      <<: *http
      NODE_NAME: node-1
      NODE_ADVERTISE: node-1:9077
      NODE_INVITE_TO: /var/lib/meshnode-invite/token
      NODE_PEERS: "3"
    ports: ["127.0.0.1:9081:9078"]
    volumes: ["node-1:/var/lib/meshnode", "invite:/var/lib/meshnode-invite"]

  node-2:
    <<: *member
    environment:
      <<: *http
      NODE_NAME: node-2
      NODE_ADVERTISE: node-2:9077
      NODE_JOIN_FROM: /var/lib/meshnode-invite/token
    ports: ["127.0.0.1:9082:9078"]
    volumes: ["node-2:/var/lib/meshnode", "invite:/var/lib/meshnode-invite:ro"]

  node-3:
    <<: *member
    environment:
      <<: *http
      NODE_NAME: node-3
      NODE_ADVERTISE: node-3:9077
      NODE_JOIN_FROM: /var/lib/meshnode-invite/token
    ports: ["127.0.0.1:9083:9078"]
    volumes: ["node-3:/var/lib/meshnode", "invite:/var/lib/meshnode-invite:ro"]

  node-4:
    <<: *member
    environment:
      <<: *http
      NODE_NAME: node-4
      NODE_ADVERTISE: node-4:9077
      NODE_JOIN_FROM: /var/lib/meshnode-invite/token
    ports: ["127.0.0.1:9084:9078"]
    volumes: ["node-4:/var/lib/meshnode", "invite:/var/lib/meshnode-invite:ro"]

volumes:
  invite:
  node-1:
  node-2:
  node-3:
  node-4:

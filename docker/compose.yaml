# Two PX4s, each with its agent, whose tokens cross a proxy and a broker. The ground runs on the host:
#   export HIL_FLEET_KEY=$(openssl rand -hex 32)
#   docker compose -f docker/compose.yaml up --build --detach
#   hil run rescue --backend bench --fleet docker/fleet.yaml --props-off
# Inside its container each server listens on every address. The host publishes them on loopback alone.
name: swarm-hil

x-hil: &hil
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      - PX4_TAG  # From the environment if it is set, else the Dockerfile's pinned tag.

x-px4: &px4
  <<: *hil
  # PX4's own entry point would send MAVLink to the host on Docker Desktop, and not to the agent.
  entrypoint: [/opt/px4/bin/px4, -d]

x-agent: &agent
  <<: *hil
  depends_on: [proxy]
  environment:
    HIL_FLEET_KEY: ${HIL_FLEET_KEY:?make one with openssl rand -hex 32}
  volumes:
    - ./fleet.yaml:/etc/swarm-hil/fleet.yaml:ro
    - recordings:/work

services:
  broker:
    image: eclipse-mosquitto:2
    command: [mosquitto, -c, /mosquitto-no-auth.conf]
    ports: ["127.0.0.1:1883:1883"]

  proxy:
    <<: *hil
    command: [proxy, --listen, "0.0.0.0:1884", --broker, "mqtt://broker:1883", --link, "${HIL_LINK:-lossy20}"]
    depends_on: [broker]
    restart: on-failure
    ports: ["127.0.0.1:1884:1884"]

  px4-1:
    <<: *px4
    environment: {PX4_PARAM_MAV_SYS_ID: "1"}
    ports: ["127.0.0.1:7701:7701"]

  agent-1:
    <<: *agent
    command: [agent, /etc/swarm-hil/fleet.yaml, --vehicle, "1", --listen, "0.0.0.0:7701"]
    network_mode: service:px4-1

  px4-2:
    <<: *px4
    environment: {PX4_PARAM_MAV_SYS_ID: "2"}
    ports: ["127.0.0.1:7702:7702"]

  agent-2:
    <<: *agent
    command: [agent, /etc/swarm-hil/fleet.yaml, --vehicle, "2", --listen, "0.0.0.0:7702"]
    network_mode: service:px4-2

volumes:
  recordings:

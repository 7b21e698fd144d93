# Needs JETPACK and RENDER_GID, in the environment or in a file .env beside this one.
name: ringsight

services:
  ringsight:
    image: ringsight:jetpack${JETPACK:?set it to 6 or 7}
    build:
      context: ..
      dockerfile: docker/jetpack${JETPACK}.Dockerfile
    runtime: nvidia
    init: true
    restart: ${RESTART:-unless-stopped}
    stop_grace_period: 2s
    # Loopback is then the host's, and no port is forwarded past the host's firewall.
    network_mode: host
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      core: 0
    group_add:
      - video
      - ${RENDER_GID:?set it to the number that getent group render shows}
    # With /dev below, this admits V4L2 cameras, also those that are plugged in later.
    device_cgroup_rules: ["c 81:* rw"]
    volumes:
      - /etc/ringsight:/etc/ringsight:ro
      - /dev:/dev
      # For argus_socket. A mount of the socket alone goes stale when nvargus-daemon restarts.
      - /tmp:/tmp
      - engines:/var/cache/ringsight
      - flights:/var/lib/ringsight
    logging:
      driver: local # rotates

volumes:
  engines:
  flights:
